package settings

import (
	"strings"

	"github.com/pelletier/go-toml/v2"
)

// salvage returns the defaults, but for the keys that matter even while the
// settings are broken. It reads them from whatever is valid in the files.
//
// Without [runtime] programs, containers that start now would be lost to the
// shim once the file is mended. Without [request] swarm-resources, a container
// that asks in such a variable would start with no GPU instead of being refused.
// A container that asks only for caches still starts, so the limits on those must hold.
func salvage(ours []byte, toolkit []string) Settings {
	written, own := split(ours), map[string]any{}
	for key, value := range written.values() {
		own[strings.ToLower(key)] = value
	}
	named, _ := own["toolkit.config"].(string)
	if absolute(named) != nil {
		named = "none"
	}
	inherited := Defaults()
	_, theirs, _ := readFirst(toolkitFiles(named, toolkit)) // The caller has an error to report already.
	for key, value := range split(theirs).values() {
		_ = inherited.inheritKey(key, value) // A bad value sets nothing that is kept.
	}
	s := Defaults()
	for _, st := range written {
		if st.key == "request.cache" || st.key == "cache.tmpfs-size" {
			_ = toml.Unmarshal(st.alone, &s) // A bad value leaves the default.
		}
	}
	s.Runtime.Programs = textsOr(own["runtime.programs"], inherited.Runtime.Programs)
	s.Request.SwarmResources = textsOr(own["request.swarm-resources"], inherited.Request.SwarmResources)
	return s
}

// textsOr returns the strings in a list, or a string that lacks its brackets.
func textsOr(value any, otherwise []string) []string {
	items, isList := value.([]any)
	if !isList {
		items = []any{value}
	}
	var texts []string
	for _, item := range items {
		if text, _ := item.(string); text != "" {
			texts = append(texts, text)
		}
	}
	if len(texts) == 0 {
		return otherwise
	}
	return texts
}
