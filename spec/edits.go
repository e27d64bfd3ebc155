package spec

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/google/renameio/v2"
	"github.com/opencontainers/runtime-spec/specs-go"
)

// Edits is what a door adds to a spec. It is plain data, for callers that
// change a spec by other means.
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

// recordVariable, in the env of a hook entry, holds the Edits that came with
// that entry, as JSON.
const recordVariable = "GPUHOOK_ADDED="

// Revertible returns the edits with a record of themselves, so that Revert can
// take them out of a bundle that is started again with another request.
func (e Edits) Revertible() (Edits, error) {
	if e.Stage == "" {
		return e, nil
	}
	record, err := json.Marshal(e)
	if err != nil {
		return e, fmt.Errorf("record edits: %w", err)
	}
	e.Hook.Env = append(slices.Clip(e.Hook.Env), recordVariable+string(record))
	return e, nil
}

// Apply makes the edits in memory. Every byte outside the lists that it extends
// stays as it is, and so does every entry in them, with one exception: the hook
// that Docker's --gpus adds is dropped, since ours does that work.
func (b *Bundle) Apply(e Edits) error {
	if e.Stage == "" {
		return nil
	}
	doc := document{raw: b.raw}
	for _, stage := range stages {
		for i, hook := range slices.Backward(b.hooksAt(stage)) {
			if runs(hook, toolkitHookName) {
				doc.remove("hooks."+string(stage), []int{i})
			}
		}
	}
	doc.extend("process.env", e.Env)
	doc.extend("linux.devices", e.Devices)
	doc.extend("linux.resources.devices", e.Rules)
	doc.extend("hooks."+string(e.Stage), []specs.Hook{e.Hook})
	doc.replaceShmOption(b.Config.Mounts, e.ShmSizeWas, e.ShmSize)
	return b.adopt(doc)
}

// Revert takes out edits that were made Revertible, and reports whether there
// were any.
func (b *Bundle) Revert() (bool, error) {
	for _, stage := range stages {
		for i, hook := range b.hooksAt(stage) {
			at := slices.IndexFunc(hook.Env, func(v string) bool { return strings.HasPrefix(v, recordVariable) })
			if at < 0 || !runs(hook, HookName) {
				continue
			}
			var e Edits
			if err := json.Unmarshal([]byte(hook.Env[at][len(recordVariable):]), &e); err != nil {
				return false, fmt.Errorf("read the record of earlier edits in hooks.%s[%d]; delete that entry: %w", stage, i, err)
			}
			doc := document{raw: b.raw}
			doc.remove("process.env", lastIndexes(b.Config.Process.Env, e.Env))
			doc.remove("linux.devices", lastIndexes(b.Config.Linux.Devices, e.Devices))
			doc.remove("linux.resources.devices", lastIndexes(b.Config.Linux.Resources.Devices, e.Rules))
			doc.remove("hooks."+string(stage), []int{i})
			doc.replaceShmOption(b.Config.Mounts, e.ShmSize, e.ShmSizeWas)
			return true, b.adopt(doc)
		}
	}
	return false, nil
}

func (b *Bundle) adopt(doc document) error {
	if doc.err == nil {
		doc.err = b.parse(doc.raw)
	}
	if doc.err != nil {
		return fmt.Errorf("edit spec: %w", doc.err)
	}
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

// lastIndexes finds each of added in list, searching from the end, where Apply put it.
func lastIndexes[T any](list, added []T) []int {
	var found []int
	for _, want := range added {
		for i, have := range slices.Backward(list) {
			if reflect.DeepEqual(have, want) && !slices.Contains(found, i) {
				found = append(found, i)
				break
			}
		}
	}
	return found
}
