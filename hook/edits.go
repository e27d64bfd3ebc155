package hook

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/hook/internal/devcgroup"
	"github.com/gpuhook/gpuhook/hook/internal/driver"
	"github.com/gpuhook/gpuhook/spec"
)

// EditOptions adjusts Host.Edits.
type EditOptions struct {
	// Grant, if not empty, is the container's devices, whatever its environment says.
	Grant []string
	// NoWait leaves the devices to the hook when NVML would have to be asked or
	// a module loaded. Host.Warm makes that rare.
	NoWait bool
	// HookOnly leaves the whole request to the hook, unread, for a caller that
	// cannot see all of the spec. It touches neither the driver nor the image.
	HookOnly bool
}

var errWouldWait = errors.New("left to the hook, as it may take long")

func wouldWait() error { return errWouldWait }

// Edits returns what to add to a spec: device nodes and rules, which systemd
// then knows of, a few variables, and the hook that does the rest. For a
// container that asks for nothing they are empty. It may load a kernel module,
// but nodes that the host lacks are made by the hook, once that accepts the container.
//
// If the bundle has no folder, its rootfs is taken not to be mounted yet. The
// image is then left to the hook, and only variables that do not depend on it are added.
func (h *Host) Edits(b *spec.Bundle, options EditOptions) (spec.Edits, *Plan, error) {
	p := h.newPlanner(b)
	p.editsSpec, p.noWait = true, options.NoWait
	err := errWouldWait
	if !options.HookOnly {
		err = p.planHost(options.Grant)
	}
	deferred := errors.Is(err, errWouldWait)
	if err != nil && !deferred || p.Request.Empty() && !deferred {
		return spec.Edits{}, p.Plan, err
	}
	if b.Dir == "" {
		p.planEnvWithoutImage()
	} else if !deferred {
		if err := p.openImage(); err != nil {
			return spec.Edits{}, p.Plan, err
		}
		defer p.root.Close()
		if err := p.planProcess(); err != nil {
			return spec.Edits{}, p.Plan, err
		}
	}

	// Without a driver the hook is granted what was asked, and finds the same.
	grant := options.Grant
	if p.driver != nil {
		grant = p.grant()
	}
	edits := spec.Edits{Env: p.Env}
	edits.ShmSizeWas, edits.ShmSize = p.shmEdit()
	if edits.Stage, edits.Hook, err = h.hookEntry(grant); err != nil {
		return spec.Edits{}, p.Plan, err
	}
	p.addDevices(&edits)
	p.lap("edits")
	return edits, p.Plan, nil
}

func (h *Host) hookProgram() (string, error) {
	program, err := h.Program(spec.HookName)
	if err == nil {
		err = unix.Access(program, unix.X_OK)
	}
	if err != nil {
		return "", fmt.Errorf("find %s, which belongs beside this program: %w", program, err)
	}
	return program, nil
}

func (h *Host) hookEntry(grant []string) (spec.Stage, specs.Hook, error) {
	program, err := h.hookProgram()
	if err != nil {
		return "", specs.Hook{}, err
	}
	// A plain user cannot enter the container's namespaces from outside.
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
	named("--settings", h.Settings.File, h.options.ConfigFile == "")
	named("--config", h.Settings.ToolkitFile, h.options.ToolkitConfigFile == "")
	return stage, entry, nil
}

func (p *planner) addDevices(edits *spec.Edits) {
	linux := p.bundle.Config.Linux
	present := map[string]bool{}
	for _, d := range linux.Devices {
		present[d.Path] = true
	}
	userNamespace := slices.ContainsFunc(linux.Namespaces, func(ns specs.LinuxNamespace) bool { return ns.Type == specs.UserNamespace })
	for _, n := range p.Nodes {
		major, minor := int64(n.Major), int64(n.Minor)
		// In a user namespace runc binds the host's file of the same path, so a
		// node that is elsewhere on the host, or not there yet, is left to the hook.
		bindFails := userNamespace && driver.Unmade(n)
		if !present[n.Path] && n.HostPath == n.Path && !bindFails {
			mode := os.FileMode(n.Mode)
			edits.Devices = append(edits.Devices, specs.LinuxDevice{
				Path: n.Path, Type: "c", Major: major, Minor: minor, FileMode: &mode, UID: &n.UID, GID: &n.GID,
			})
		}
		// With no rules at all crun filters nothing, and one rule would deny the rest.
		rules := linux.Resources.Devices
		if len(rules) > 0 && !devcgroup.Allows(rules, devcgroup.Device{Major: n.Major, Minor: n.Minor}) {
			edits.Rules = append(edits.Rules, specs.LinuxDeviceCgroup{Allow: true, Type: "c", Major: &major, Minor: &minor, Access: "rwm"})
		}
	}
	// A user namespace may have no such owner, and its nodes are bound anyway.
	if userNamespace {
		for i := range edits.Devices {
			edits.Devices[i].UID, edits.Devices[i].GID = nil, nil
		}
	}
}
