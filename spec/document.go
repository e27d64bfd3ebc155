package spec

import (
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"
)

// document edits JSON text in place. Its first error stops all later edits.
type document struct {
	raw []byte
	err error
	// original is the text before any edit. Only extend needs it.
	original gjson.Result
}

// ambiguous reports whether a key on a path is repeated, or in another letter
// case. A decoder takes the last of them, and an edit would go elsewhere.
func ambiguous(value gjson.Result, keys string) bool {
	for name := range strings.SplitSeq(keys, ".") {
		var next gjson.Result
		twice := false
		value.ForEach(func(key, item gjson.Result) bool {
			if strings.EqualFold(key.Str, name) {
				twice, next = key.Str != name || next.Exists(), item
			}
			return !twice
		})
		if twice {
			return true
		}
		value = next
	}
	return false
}

// CheckKeys returns an error if a key under which a request can stand is
// repeated, or is in another letter case. Config follows runc, which takes the
// last of them in any case. crun takes the first that is spelt exactly.
// It is exported for gpuhook's own commands.
func (b *Bundle) CheckKeys() error {
	config := gjson.ParseBytes(b.raw)
	for _, key := range []string{"process.env", "mounts", "annotations", "hooks.prestart", "hooks.createRuntime", "hooks.createContainer"} {
		if ambiguous(config, key) {
			return fmt.Errorf("read bundle %s: %w", b.file, ambiguityError(key))
		}
	}
	return nil
}

func ambiguityError(key string) error {
	return fmt.Errorf("%s is repeated, or spelt in another letter case; write it once, as here", key)
}

func (d *document) items(key string) []string {
	var items []string
	for _, item := range gjson.GetBytes(d.raw, key).Array() {
		items = append(items, item.Raw)
	}
	return items
}

func (d *document) setItems(key string, items []string) {
	if d.err == nil {
		d.raw, d.err = sjson.SetRawBytes(d.raw, key, []byte("["+strings.Join(items, ",")+"]"))
	}
}

// extend appends to the array at key, and to list, which is that array decoded.
func extend[T any](d *document, key string, list *[]T, entries []T) {
	if d.err != nil || len(entries) == 0 {
		return
	}
	var added []byte
	if added, d.err = json.Marshal(entries); d.err != nil {
		return
	}
	old := gjson.GetBytes(d.raw, key)
	switch {
	case ambiguous(d.original, key):
		d.err = ambiguityError(key)
	case !old.IsArray():
		d.raw, d.err = sjson.SetRawBytes(d.raw, key, added)
	case strings.TrimSpace(old.Raw[1:]) == "]":
		d.raw = slices.Concat(d.raw[:old.Index], added, d.raw[old.Index+len(old.Raw):])
	default:
		bracket := old.Index + len(old.Raw) - 1
		d.raw = slices.Concat(d.raw[:bracket], []byte(","), added[1:], d.raw[bracket+1:])
	}
	*list = slices.Concat(*list, entries)
}

func (d *document) remove(key string, indexes []int) {
	if len(indexes) == 0 {
		return
	}
	var kept []string
	for i, item := range d.items(key) {
		if !slices.Contains(indexes, i) {
			kept = append(kept, item)
		}
	}
	d.setItems(key, kept)
}

// replaceShmOption returns mounts, which are the document's, with the same change.
func (d *document) replaceShmOption(mounts []specs.Mount, from, to string) []specs.Mount {
	if from == "" || d.err != nil {
		return mounts
	}
	for i, m := range slices.Backward(mounts) {
		if path.Join("/", m.Destination) != "/dev/shm" {
			continue
		}
		if at := slices.Index(m.Options, from); at >= 0 {
			d.raw, d.err = sjson.SetBytes(d.raw, fmt.Sprintf("mounts.%d.options.%d", i, at), to)
			mounts = slices.Clone(mounts)
			mounts[i].Options = slices.Concat(m.Options[:at], []string{to}, m.Options[at+1:])
		}
		break
	}
	return mounts
}

// check returns the first error, or why the result could not be read again.
func (d *document) check() error {
	switch {
	case d.err != nil:
		return d.err
	case !json.Valid(d.raw):
		return errors.New("the result is not valid JSON")
	}
	return checkCounts(d.raw)
}
