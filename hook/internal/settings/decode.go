package settings

import (
	"bytes"
	"cmp"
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
			if err := toml.Unmarshal(st.alone, new(Settings)); err != nil {
				return fmt.Errorf("line %d: %w", st.first, badValue{st.key, err})
			}
		}
	}
	return withLine(err, data, reflect.TypeFor[Settings]())
}

// withLine words an error from decoding data into a value of the type t.
func withLine(err error, data []byte, t reflect.Type) error {
	bad, ok := errors.AsType[*toml.DecodeError](err)
	if !ok {
		return err
	}
	line, _ := bad.Position()
	cause := strings.TrimPrefix(bad.Error(), "toml: ")
	// For a value of the wrong type the library names our Go types, which mean nothing to the reader.
	for _, st := range split(data) {
		var table map[string]any
		if st.first <= line && line <= st.last && toml.Unmarshal(st.alone, &table) == nil {
			cause = cmp.Or(wrongType(table, t), cause)
		}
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

// wrongType says how a decoded TOML value differs from what the type t takes, or returns "".
func wrongType(value any, t reflect.Type) (problem string) {
	table, isTable := value.(map[string]any)
	list, isList := value.([]any)
	expected := "text in quotes"
	switch {
	case t.Kind() == reflect.TypeOf(value).Kind() && !isList, t.Kind() == reflect.Interface, t == reflect.TypeFor[Duration](), t == reflect.TypeFor[Size]():
		return ""
	case isList && t.Kind() == reflect.Slice:
		for _, item := range list {
			problem = cmp.Or(problem, wrongType(item, t.Elem()))
		}
		return problem
	case isTable && t.Kind() == reflect.Struct:
		for field := range t.Fields() {
			for key, item := range table {
				if strings.EqualFold(key, field.Tag.Get("toml")) {
					problem = cmp.Or(problem, wrongType(item, field.Type))
				}
			}
		}
		return problem
	case t.Kind() == reflect.Bool:
		expected = "true or false, without quotes"
	case t == reflect.TypeFor[[]string]():
		expected = `a list such as ["a", "b"]`
	case t.Kind() != reflect.String:
		expected = "a table"
	}
	found := map[reflect.Kind]string{reflect.String: "string", reflect.Bool: "boolean", reflect.Int64: "integer", reflect.Float64: "float", reflect.Slice: "array", reflect.Map: "table"}
	return fmt.Sprintf("expected %s, not this %s", expected, cmp.Or(found[reflect.TypeOf(value).Kind()], "date"))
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
