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

// CacheMode says which cache directories a GPU container gets if it does not set GPUHOOK_CACHE.
type CacheMode string

// The values of [request] cache.
const (
	// CacheNeeded makes a directory only where its tool would otherwise fail.
	CacheNeeded CacheMode = "needed"
	// CacheAll makes every directory, as GPUHOOK_CACHE=on does.
	CacheAll CacheMode = "all"
	// CacheOff makes none unless the container asks.
	CacheOff CacheMode = "off"
	// CacheNever makes none, and shares none, whatever the container asks.
	CacheNever CacheMode = "never"
)

func (p *parser) cache() {
	const key = "GPUHOOK_CACHE"
	value, usual := p.get(key), p.policy.Cache
	p.Origins["cache"] = key
	switch mode, name, _ := strings.Cut(value, ":"); {
	case value == "":
		p.Cache, p.Origins["cache"] = p.Driver && usual != CacheOff && usual != CacheNever, "default"
		p.CacheAll = p.Cache && usual == CacheAll
	case strings.EqualFold(value, string(CacheNeeded)):
		p.Cache = true
	case strings.EqualFold(value, string(CacheAll)):
		p.Cache, p.CacheAll = true, true
	case strings.EqualFold(mode, "shared"):
		if !ValidCacheName(name) {
			p.fail("%s=%s is not valid: NAME in shared:NAME is 1 to 63 letters, digits, '-' or '_', and starts with a letter or digit",
				key, brief(value))
		}
		p.Cache, p.CacheAll, p.SharedCache = true, usual == CacheAll, name
	default:
		p.Cache = p.toggle("cache", key, false, "needed, on, off or shared:NAME")
		p.CacheAll = p.Cache
	}
	if p.Cache && usual == CacheNever {
		p.Cache, p.CacheAll, p.SharedCache = false, false, ""
		p.Ignored = append(p.Ignored, key+"="+brief(value)+` is ignored, as [request] cache is "never" on this host`)
	}
}

// ValidCacheName reports whether name can name a shared cache. It becomes part
// of a host path, so it is a short plain word.
func ValidCacheName(name string) bool {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
	return name != "" && len(name) <= 63 && strings.Contains(plain, name[:1]) && strings.Trim(name, plain+"-_") == ""
}
