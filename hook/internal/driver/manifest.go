package driver

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// portableManifest makes the file by which a Vulkan, EGL or OpenCL loader finds
// the driver fit for a container: it returns the text with each library's host
// path replaced by rename's result, or nil if the file can be used as it is.
// rename returns "" for a library that the container does not get.
func portableManifest(text []byte, isJSON bool, rename func(string) string) ([]byte, error) {
	var usable, changed bool
	missing := errors.New("names no library")
	convert := func(old string) string {
		name := rename(old)
		if name == "" {
			missing = fmt.Errorf("names %s, which is not among the driver's native libraries", old)
			return old
		}
		usable, changed = true, changed || name != old
		return name
	}

	var result []byte
	if isJSON {
		var manifest any
		if err := json.Unmarshal(text, &manifest); err != nil {
			return nil, fmt.Errorf("read as JSON: %w", err)
		}
		convertPaths(manifest, convert)
		var err error
		if result, err = json.MarshalIndent(manifest, "", "    "); err != nil {
			return nil, fmt.Errorf("write as JSON: %w", err)
		}
	} else if line, _, _ := strings.Cut(strings.TrimSpace(string(text)), "\n"); line != "" {
		result = []byte(convert(strings.TrimSpace(line)))
	}
	switch {
	case !usable:
		return nil, missing
	case !changed:
		return nil, nil
	}
	return append(result, '\n'), nil
}

// convertPaths visits library_path in a driver, a layer or a list of layers.
func convertPaths(value any, convert func(string) string) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			convertPaths(item, convert)
		}
	case map[string]any:
		if old, ok := value["library_path"].(string); ok {
			value["library_path"] = convert(old)
		}
		for _, key := range []string{"ICD", "layer", "layers"} {
			convertPaths(value[key], convert)
		}
	}
}
