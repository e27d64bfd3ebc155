package spec

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/google/renameio/v2"
	"github.com/opencontainers/runtime-spec/specs-go"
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
