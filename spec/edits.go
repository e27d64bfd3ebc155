package spec

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/google/renameio/v2"
	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"
)

// Edits is what an entry point, such as the shim, adds to a spec. It is plain
// data, for callers that change a spec by other means.
type Edits struct {
	Env     []string                  `json:"env,omitempty"`
	Devices []specs.LinuxDevice       `json:"devices,omitempty"`
	Rules   []specs.LinuxDeviceCgroup `json:"rules,omitempty"`
	// ShmSize replaces the option ShmSizeWas of the tmpfs at /dev/shm.
	ShmSize    string `json:"shmSize,omitempty"`
	ShmSizeWas string `json:"shmSizeWas,omitempty"`

	// Hook is registered at Stage. If Stage is empty there are no edits at all.
	Hook  specs.Hook `json:"-"`
	Stage Stage      `json:"-"`
}

// Apply makes the edits in memory. Every byte outside the lists that it extends
// stays as it is, and so does every entry in them, with one exception: the hook
// that Docker's --gpus adds is dropped, since ours does that work.
// Config gets the same edits, and shares their pointers. After an error nothing has changed.
func (b *Bundle) Apply(e Edits) error {
	if e.Stage == "" {
		return nil
	}
	doc := document{raw: b.raw}
	// Config is edited along with the text, as the caller may have changed it, and decoding a large spec twice doubles its memory.
	config := b.Config
	process, hooks, linux, resources := *config.Process, *config.Hooks, *config.Linux, *config.Linux.Resources
	config.Process, config.Hooks, config.Linux, linux.Resources = &process, &hooks, &linux, &resources
	for _, stage := range stages {
		list := listAt(&hooks, stage)
		for i, hook := range slices.Backward(*list) {
			if runs(hook, toolkitHookName) {
				doc.remove("hooks."+string(stage), []int{i})
				*list = slices.Concat((*list)[:i], (*list)[i+1:])
			}
		}
	}
	extend(&doc, "process.env", &process.Env, e.Env)
	extend(&doc, "linux.devices", &linux.Devices, e.Devices)
	extend(&doc, "linux.resources.devices", &resources.Devices, e.Rules)
	extend(&doc, "hooks."+string(e.Stage), listAt(&hooks, e.Stage), []specs.Hook{e.Hook})
	config.Mounts = doc.replaceShmOption(config.Mounts, e.ShmSizeWas, e.ShmSize)
	if err := doc.check(); err != nil {
		return fmt.Errorf("edit spec: %w", err)
	}
	b.raw, b.Config = doc.raw, config
	return nil
}

// Save replaces the bundle's file in one step, keeping its mode and owner.
func (b *Bundle) Save() error {
	if err := b.save(); err != nil {
		return fmt.Errorf("write bundle %s: %w", b.file, err)
	}
	return nil
}

func (b *Bundle) save() error {
	file, err := filepath.EvalSymlinks(b.file)
	if err != nil {
		return err
	}
	old, err := os.Stat(file)
	if err != nil {
		return err
	}
	f, err := renameio.NewPendingFile(file, renameio.WithTempDir(filepath.Dir(file)), renameio.WithStaticPermissions(old.Mode().Perm()))
	if err != nil {
		return err
	}
	defer f.Cleanup() //nolint:errcheck // Does nothing after the rename.
	if st, ok := old.Sys().(*syscall.Stat_t); ok && os.Geteuid() == 0 {
		// In a user namespace the owner may have no mapping; ours then serves.
		_ = f.Chown(int(st.Uid), int(st.Gid))
	}
	if _, err := f.Write(b.raw); err != nil {
		return err
	}
	// An engine writes the file anew just before each start, so it need not
	// outlive a power cut, and a sync would wait for the disk's other writers.
	if age := time.Since(old.ModTime()); age >= 0 && age < justWritten {
		if err := f.Close(); err != nil {
			return err
		}
		return os.Rename(f.Name(), file)
	}
	return f.CloseAtomicallyReplace()
}

const justWritten = 10 * time.Second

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
