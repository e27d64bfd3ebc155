package spec

import (
	"encoding/json"
	"fmt"
	"path"
	"reflect"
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

// extend appends the elements of list, a slice, to the array at key.
func (d *document) extend(key string, list any) {
	if d.err != nil || reflect.ValueOf(list).Len() == 0 {
		return
	}
	var added []byte
	if added, d.err = json.Marshal(list); d.err == nil {
		d.setItems(key, append(d.items(key), string(added[1:len(added)-1])))
	}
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

func (d *document) replaceShmOption(mounts []specs.Mount, from, to string) {
	if from == "" || d.err != nil {
		return
	}
	for i, m := range slices.Backward(mounts) {
		if path.Join("/", m.Destination) != "/dev/shm" {
			continue
		}
		if at := slices.Index(m.Options, from); at >= 0 {
			d.raw, d.err = sjson.SetBytes(d.raw, fmt.Sprintf("mounts.%d.options.%d", i, at), to)
		}
		return
	}
}
