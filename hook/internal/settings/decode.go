package settings

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
	"github.com/pelletier/go-toml/v2"

	"github.com/gpuhook/gpuhook/hook/internal/hostfile"
)

const maxFile = 1 << 20

// readText reads a file as editors save it.
func readText(file string) ([]byte, error) {
	f, err := hostfile.Open(file, syscall.O_RDONLY|syscall.O_NONBLOCK)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFile+1))
	switch {
	case err != nil:
		return nil, errors.Unwrap(err)
	case len(data) > maxFile:
		return nil, errors.New("larger than the limit of 1 MiB")
	case bytes.HasPrefix(data, []byte("\xff\xfe")), bytes.HasPrefix(data, []byte("\xfe\xff")):
		return nil, errors.New("line 1: the file is UTF-16; save it as UTF-8")
	}
	return bytes.TrimPrefix(data, []byte("\xef\xbb\xbf")), nil
}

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
		return fmt.Errorf("line %d: %s: %.80q", line, cause, bytes.TrimSpace(lines[line-1]))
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
