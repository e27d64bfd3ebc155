package spec

import (
	"cmp"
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
}

// checkKey refuses a path with a key that is repeated, or in another letter
// case. A decoder takes the last of them, and an edit would go elsewhere.
func checkKey(raw []byte, keys string) error {
	value := gjson.ParseBytes(raw)
	for name := range strings.SplitSeq(keys, ".") {
		var next gjson.Result
		for key, item := range value.ForEach {
			if !strings.EqualFold(key.Str, name) {
				continue
			}
			if key.Str != name || next.Exists() {
				return fmt.Errorf("%s is repeated, or spelt in another letter case; write it once, as here", keys)
			}
			next = item
		}
		value = next
	}
	return nil
}

// CheckKeys returns an error if a key under which a request can stand is
// repeated, or is in another letter case. Config follows runc, which takes the
// last of them in any case. crun takes the first that is spelt exactly.
// It is exported for gpuhook's own commands.
func (b *Bundle) CheckKeys() error {
	for _, key := range []string{"process.env", "mounts", "annotations", "hooks.prestart", "hooks.createRuntime", "hooks.createContainer"} {
		if err := checkKey(b.raw, key); err != nil {
			return fmt.Errorf("read bundle %s: %w", b.file, err)
		}
	}
	return nil
}

func (d *document) set(key string, value []byte) {
	if d.err == nil {
		d.raw, d.err = sjson.SetRawBytes(d.raw, key, value)
	}
}

// extend appends to the array at key, which may be missing, and to list, which is that array decoded.
func extend[T any](d *document, key string, list *[]T, entries []T) {
	if len(entries) == 0 {
		return
	}
	added, err := json.Marshal(entries)
	d.err = cmp.Or(d.err, err, checkKey(d.raw, key))
	if d.err == nil && gjson.GetBytes(d.raw, key).IsArray() {
		// To sjson, the index -1 is the place after the last entry.
		key, added = key+".-1", added[1:len(added)-1]
	}
	d.set(key, added)
	*list = slices.Concat(*list, entries)
}

func (d *document) remove(key string, indexes []int) {
	if len(indexes) == 0 {
		return
	}
	var kept []string
	for i, item := range gjson.GetBytes(d.raw, key).Array() {
		if !slices.Contains(indexes, i) {
			kept = append(kept, item.Raw)
		}
	}
	d.set(key, []byte("["+strings.Join(kept, ",")+"]"))
}

// replaceShmOption changes an option of the last mount at /dev/shm. It returns mounts, which are the document's, with the same change.
func (d *document) replaceShmOption(mounts []specs.Mount, from, to string) []specs.Mount {
	for i, m := range slices.Backward(mounts) {
		if path.Join("/", m.Destination) != "/dev/shm" {
			continue
		}
		if at := slices.Index(m.Options, from); at >= 0 && from != "" {
			d.set(fmt.Sprintf("mounts.%d.options.%d", i, at), gjson.AppendJSONString(nil, to))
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
