package settings

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
	"github.com/pelletier/go-toml/v2"
)

// decodeStrict refuses unknown keys, since a misspelt restriction would
// otherwise be no restriction.
func decodeStrict(data []byte, s *Settings) error {
	err := toml.NewDecoder(bytes.NewReader(data)).DisallowUnknownFields().Decode(s)
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		first := &unknown.Errors[0]
		line, _ := first.Position()
		key := strings.Join(first.Key(), ".")
		return fmt.Errorf("line %d: unknown key %q; the nearest is %q", line, key, nearest(key))
	}
	if _, located := errors.AsType[*toml.DecodeError](err); err != nil && !located {
		// The library gives no position for a bare number that is not a Duration or a Size.
		for _, st := range split(data) {
			if alone := toml.Unmarshal(st.alone, new(Settings)); alone != nil && alone.Error() == err.Error() {
				return fmt.Errorf("line %d: %w", st.first, badValue{st.key, err})
			}
		}
	}
	return withLine(err, data)
}

func withLine(err error, data []byte) error {
	bad, ok := errors.AsType[*toml.DecodeError](err)
	if !ok {
		return err
	}
	line, _ := bad.Position()
	cause := strings.TrimPrefix(bad.Error(), "toml: ")
	// The library names our Go types here, which mean nothing to the reader.
	if found, rest, wrongType := strings.Cut(strings.TrimPrefix(cause, "cannot decode TOML "), " into "); wrongType {
		cause = fmt.Sprintf("expected %s, not this %s", describeType(rest), found)
	}
	if lines := bytes.Split(data, []byte("\n")); line >= 1 && line <= len(lines) {
		// Text pasted from a web page has these, and the library names only their first byte.
		if _, column := bad.Position(); column >= 1 && column <= len(lines[line-1]) {
			if c, _ := utf8.DecodeRune(lines[line-1][column-1:]); strings.ContainsRune("\u00a0“”‘’", c) {
				cause = fmt.Sprintf("%U is a no-break space or a typographic quote; type a plain one", c)
			}
		}
		cause = fmt.Sprintf("%s: %.80q", cause, bytes.TrimSpace(lines[line-1]))
	}
	if key := split(data).keyAt(line); key != "" {
		cause += fmt.Sprintf(", in %.100s", label(key))
	}
	return fmt.Errorf("line %d: %s", line, cause)
}

func describeType(goType string) string {
	switch {
	case strings.HasSuffix(goType, "[]string"):
		return `a list such as ["a", "b"]`
	case strings.HasSuffix(goType, "bool"):
		return "true or false, without quotes"
	case strings.HasSuffix(goType, "}"), strings.HasSuffix(goType, "Policy"), strings.HasSuffix(goType, "Entry"):
		return "a table"
	default:
		return "text in quotes"
	}
}

// nearest returns the known key that is most like key, in any table.
func nearest(key string) string {
	leaf := func(key string) string { return key[strings.LastIndexByte(key, '.')+1:] }
	key = key[:min(len(key), 100)]
	var best string
	least := -1
	for _, known := range knownKeys(reflect.TypeFor[Settings](), "") {
		// The last part counts most, to find a key that is in the wrong table.
		distance := levenshtein.ComputeDistance(key, known) + 3*levenshtein.ComputeDistance(leaf(key), leaf(known))
		if least < 0 || distance < least {
			best, least = known, distance
		}
	}
	return best
}

func knownKeys(t reflect.Type, prefix string) []string {
	if t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct {
		return nil
	}
	var keys []string
	for field := range t.Fields() {
		if name := field.Tag.Get("toml"); name != "" && name != "-" {
			keys = append(keys, prefix+name)
			keys = append(keys, knownKeys(field.Type, prefix+name+".")...)
		}
	}
	return keys
}
