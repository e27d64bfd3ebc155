package spec

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/tidwall/gjson"
)

// The limits bound the time and memory that one container can cost. Each is
// far above real use: the kernel itself passes only 2 MiB of arguments and
// environment to a program by default. They stop only a container that asks for
// something: see Outline.
const (
	maxDocument = 4 << 20  // bytes of config.json
	maxItems    = 20000    // entries of one list or map in it
	maxAllItems = 200000   // entries of all lists and maps together
	maxValue    = 64 << 10 // bytes of a variable that we interpret
	maxIDs      = 2048     // ids in one list of devices or channels
)

// readDocument reads up to the limit. With an error, it returns what it has read.
func readDocument(r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxDocument+1))
	if len(data) > maxDocument {
		err = fmt.Errorf("larger than the limit of %d MiB", maxDocument>>20)
	}
	return data, err
}

// decode fills v from a JSON object and rewrites the decoder's errors for a person.
func decode(data []byte, v any) error {
	if len(bytes.TrimSpace(data)) == 0 {
		return errors.New("empty, but a JSON object is needed")
	}
	if err := checkCounts(data); err != nil {
		return err
	}
	err := json.Unmarshal(data, v)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("line %d: %w", lineAt(data, syntax.Offset), err)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if wrong.Field == "" {
			return fmt.Errorf("a JSON %s, but an object is needed", wrong.Value)
		}
		return fmt.Errorf("line %d: %s cannot be a JSON %s", lineAt(data, wrong.Offset), wrong.Field, wrong.Value)
	}
	return err
}

// checkCounts refuses long lists before they are decoded, because an entry of
// three bytes can decode to a struct fifty times that size.
func checkCounts(data []byte) error {
	// An entry takes at least two bytes, so a small document needs no count.
	// One that is not valid is left to the decoder, which says where the fault is.
	if len(data) <= 2*maxItems || !json.Valid(data) {
		return nil
	}
	return countItems(gjson.ParseBytes(data), "{}", 0, new(int))
}

func countItems(value gjson.Result, name string, depth int, all *int) (err error) {
	const deepest = 4 // hooks.prestart[0].args
	n := 0
	value.ForEach(func(key, item gjson.Result) bool {
		n, *all = n+1, *all+1
		switch {
		case n > maxItems:
			err = fmt.Errorf("%s has more entries than the limit of %d", brief(name), maxItems)
		case *all > maxAllItems:
			err = fmt.Errorf("its lists together have more entries than the limit of %d", maxAllItems)
		case item.Type == gjson.JSON && depth < deepest:
			err = countItems(item, cmp.Or(key.Str, name), depth+1, all)
		}
		return err == nil
	})
	return err
}

func lineAt(data []byte, offset int64) int {
	return 1 + bytes.Count(data[:min(offset, int64(len(data)))], []byte("\n"))
}
