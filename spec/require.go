package spec

import (
	"cmp"
	"fmt"
	"strings"
)

// Requirement is the value of one NVIDIA_REQUIRE_* variable: alternatives
// separated by spaces, each a comma list of terms that must all hold.
type Requirement struct {
	Variable   string `json:"variable"`
	Expression string `json:"expression"`
}

// Facts is what a Requirement is checked against, for one GPU. An empty field
// is unknown, as Arch and Brand are when no GPU is granted, and satisfies any term.
type Facts struct {
	CUDA, Driver, Arch, Brand string
}

// Check returns nil if the requirement holds. It reads from left to right and
// stops early, so a malformed term is an error only if it is reached: images
// may name keys that a later tool will know.
func (r Requirement) Check(have Facts) error {
	var unmet string
	for alternative := range strings.FieldsSeq(r.Expression) {
		failed, terms := "", 0
		for term := range strings.SplitSeq(alternative, ",") {
			if term == "" {
				continue
			}
			terms++
			holds, err := evaluate(term, have)
			if err != nil {
				return fmt.Errorf("%.120s: malformed requirement %s: %w; NVIDIA_DISABLE_REQUIRE=1 skips the check", r.Variable, brief(term), err)
			}
			if !holds {
				failed = term
				break
			}
		}
		if failed == "" && terms > 0 {
			return nil
		}
		unmet = cmp.Or(unmet, failed)
	}
	if unmet == "" {
		return nil
	}
	return r.refusal(unmet, have)
}

func (r Requirement) refusal(term string, have Facts) error {
	host := fmt.Sprintf("driver %s (CUDA %s)", cmp.Or(have.Driver, "unknown"), cmp.Or(have.CUDA, "unknown"))
	if have.Brand != "" {
		host += fmt.Sprintf(" and a GPU of brand %s, arch %s", have.Brand, have.Arch)
	}
	ways := "Use an image made for this host, or set NVIDIA_DISABLE_REQUIRE=1 to start anyway"
	switch key, operator, want := splitTerm(term); {
	case key == "cuda" && operator[0] == '>':
		outlook := "across a major version, expect CUDA to fail unless the image's compat libraries support this driver"
		if major(want) == major(have.CUDA) {
			outlook = "only the minor version differs, so most programs run, unless they compile newer PTX"
		}
		ways = fmt.Sprintf("Upgrade the driver, use an image for CUDA %s or older, or set NVIDIA_DISABLE_REQUIRE=1 to start anyway (%s)", have.CUDA, outlook)
	case key == "driver":
		ways = "Install a driver that fits, use another image, or set NVIDIA_DISABLE_REQUIRE=1 to start anyway"
	}
	// Users search for the first two words, which NVIDIA's toolkit prints too.
	return fmt.Errorf("unsatisfied condition: %.120s: the image needs %.120s=%s, and the host has %s. %s", term, r.Variable, brief(r.Expression), host, ways)
}

func splitTerm(term string) (key, operator, value string) {
	start := strings.IndexAny(term, "=!<>")
	if start < 0 {
		return strings.ToLower(term), "", ""
	}
	value = strings.TrimLeft(term[start:], "=!<>")
	return strings.ToLower(term[:start]), term[start : len(term)-len(value)], value
}

func evaluate(term string, have Facts) (bool, error) {
	key, operator, want := splitTerm(term)
	var fact string
	switch key {
	case "cuda":
		fact = have.CUDA
	case "driver":
		fact = have.Driver
	case "arch":
		fact = have.Arch
	case "brand":
		if operator != "=" && operator != "!=" || want == "" {
			return false, fmt.Errorf("%s takes = or != and a name", key)
		}
		return have.Brand == "" || strings.EqualFold(have.Brand, want) == (operator == "="), nil
	default:
		return false, fmt.Errorf("unknown key %s; the valid ones are cuda, driver, arch and brand", brief(key))
	}
	order := CompareVersions(fact, want)
	var holds bool
	switch operator {
	case "=", "!=":
		holds = (order == 0) == (operator == "=")
	case "<", ">=":
		holds = (order < 0) == (operator == "<")
	case ">", "<=":
		holds = (order > 0) == (operator == ">")
	default:
		return false, fmt.Errorf("%s takes one of = != < <= > >= and a version, with no spaces", key)
	}
	if !validVersion(want) {
		return false, fmt.Errorf("%s is not a version such as 12.4", brief(want))
	}
	return fact == "" || holds, nil
}

func validVersion(version string) bool {
	for part := range strings.SplitSeq(version, ".") {
		if part == "" || len(part) > 18 || strings.Trim(part, "0123456789") != "" {
			return false
		}
	}
	return true
}

func major(version string) string {
	first, _, _ := strings.Cut(version, ".")
	return strings.TrimLeft(first, "0")
}

// CompareVersions orders dotted numbers part by part. A missing part is zero,
// so 12 equals 12.0, and 12.10 is above 12.9.
func CompareVersions(a, b string) int {
	for a != "" || b != "" {
		x, y := major(a), major(b)
		if order := cmp.Or(cmp.Compare(len(x), len(y)), cmp.Compare(x, y)); order != 0 {
			return order
		}
		_, a, _ = strings.Cut(a, ".")
		_, b, _ = strings.Cut(b, ".")
	}
	return 0
}
