package spec

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// clean removes the quotes and the white space that an env file leaves in a
// value: Docker's --env-file and a Compose list pass quotes on as they are. No
// valid value holds a quote, so those around the items of a list go too.
func clean(value string) string {
	const quotes = `"'“”‘’`
	value = strings.Join(strings.FieldsFunc(value, func(c rune) bool { return strings.ContainsRune(quotes, c) }), "")
	return strings.TrimSpace(value)
}

// parseSwitch reads the spellings of on and off. An empty value is off.
func parseSwitch(value string) (on, valid bool) {
	switch strings.ToLower(value) {
	case "1", "on", "true", "t", "yes", "y", "enabled", "enable":
		return true, true
	case "", "0", "off", "false", "f", "no", "n", "disabled", "disable":
		return false, true
	}
	return false, false
}

// ownVariables are the GPUHOOK_* variables that a container can set.
var ownVariables = []string{"GPUHOOK_CACHE", "GPUHOOK_NVTX", "GPUHOOK_OPTIONAL"}

// unknownVariables warns of GPUHOOK_* names that mean nothing. It never fails,
// since an image may be made for a later release.
func (p *parser) unknownVariables() {
	const prefix, most, longest = "GPUHOOK_", 5, 128
	var seen []string
	for _, entry := range p.bundle.Config.Process.Env {
		if len(entry) < len(prefix) || !strings.EqualFold(entry[:len(prefix)], prefix) {
			continue
		}
		name, _, _ := strings.Cut(entry[:min(len(entry), longest)], "=")
		if slices.Contains(ownVariables, name) || slices.Contains(seen, name) {
			continue
		}
		if seen = append(seen, name); len(seen) > most {
			p.Ignored = append(p.Ignored, "further unknown "+prefix+"* variables are ignored too")
			return
		}
		distance := func(known string) int { return levenshtein.ComputeDistance(strings.ToUpper(name), known) }
		nearest := slices.MinFunc(ownVariables, func(a, b string) int { return cmp.Compare(distance(a), distance(b)) })
		p.Ignored = append(p.Ignored, fmt.Sprintf("the unknown variable %s is ignored; the nearest is %s", brief(name), nearest))
	}
}
