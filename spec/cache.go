package spec

import "strings"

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
	for i, c := range name {
		plain := 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9'
		if !plain && (i == 0 || c != '-' && c != '_') {
			return false
		}
	}
	return name != "" && len(name) <= 63
}
