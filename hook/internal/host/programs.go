package host

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/spec"
)

// Program returns the path of one of gpuhook's programs.
func (h *Host) Program(name string) (string, error) {
	if h.ProgramDir != "" {
		return filepath.Abs(filepath.Join(h.ProgramDir, name))
	}
	self, err := os.Executable()
	return filepath.Join(filepath.Dir(self), name), err
}

// HookProgram returns the path of the hook, which must be there to run.
func (h *Host) HookProgram() (string, error) {
	program, err := h.Program(spec.HookName)
	if err == nil {
		err = unix.Access(program, unix.X_OK)
	}
	if err != nil {
		return "", fmt.Errorf("find %s, which belongs beside this program: %w", program, err)
	}
	return program, nil
}

// HookEntry returns the entry by which a runtime that we start runs the hook.
func (h *Host) HookEntry(grant []string) (spec.Stage, specs.Hook, error) {
	program, err := h.HookProgram()
	if err != nil {
		return "", specs.Hook{}, err
	}
	// Entering the container's namespaces from outside takes a capability in ours,
	// which root has even in a user namespace, and a plain user has not.
	stage := spec.CreateRuntime
	if os.Geteuid() != 0 {
		stage = spec.CreateContainer
	}
	entry := spec.Hook(program, stage, grant)
	if stage == spec.CreateRuntime {
		entry.Env = append(entry.Env, h.session...)
	}
	// The hook must read the settings that we read, wherever those were.
	named := func(flag, file string, usual bool) {
		if abs, err := filepath.Abs(file); file != "" && err == nil && (!usual || stage == spec.CreateContainer) {
			entry.Args = append(entry.Args, flag+"="+abs)
		}
	}
	named("--settings", h.Settings.File, h.ConfigFile == "")
	named("--config", h.Settings.ToolkitFile, h.ToolkitConfigFile == "")
	return stage, entry, nil
}
