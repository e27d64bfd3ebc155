package plan

import (
	"fmt"
	"io/fs"
	"path"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/gpuhook/gpuhook/hook/internal/devrules"
	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/hook/internal/plan/caches"
	"github.com/gpuhook/gpuhook/hook/internal/plan/layout"
	"github.com/gpuhook/gpuhook/hook/internal/plan/loader"
	"github.com/gpuhook/gpuhook/spec"
)

// planEdits decides what is added to the spec. The variables are listed even
// if they cannot be set, so that the caller can say what the shim would do.
func planEdits(in Input, p *model.Plan, tree *layout.Layout) {
	// No variable overrides one that is set, even to nothing.
	offer := func(key, value string) {
		if _, set := in.Bundle.LookupEnv(key); !set {
			p.Edits.Env = append(p.Edits.Env, key+"="+value)
		}
	}
	if in.Request.Cache && (in.Image != nil || in.EditsSpec && in.Bundle.Dir == "") {
		caches.New(tree, &p.Notes, in.Request, in.Facts).Variables(offer)
	}
	if p.DriverDir != "" {
		// Triton finds libcuda by running that very path.
		if slices.Contains(in.Request.Capabilities, "compute") && !tree.Exists("/sbin/ldconfig") {
			offer(tritonVariable, tritonDir(in, tree))
		}
		if in.Image.ReadOnly() && !tree.Platform().Musl && !tree.Exists(loader.CacheFile) && !tree.Vacant(path.Dir(loader.CacheFile)) {
			offer("LD_LIBRARY_PATH", tree.LibraryDir(false))
		}
	}
	if !in.EditsSpec {
		return
	}
	tree.AddedEnv = p.Edits.Env
	if wanted := in.Facts.Settings.ShmSize; len(p.GPUs) > 0 && wanted > DefaultShm && ShmSize(in.Bundle, spec.Edits{}, 0) == DefaultShm {
		p.Edits.ShmSizeWas, p.Edits.ShmSize = shmOption(in.Bundle), fmt.Sprintf("size=%d", wanted)
	}
	for _, n := range p.Nodes {
		addDevice(in, &p.Edits, n)
	}
}

const tritonVariable = "TRITON_LIBCUDA_PATH"

// tritonDir returns a directory that will hold libcuda wherever the hook puts the driver. A
// rootless crun may make the root read-only before the hook runs, and then that cannot make RootDir.
func tritonDir(in Input, tree *layout.Layout) string {
	if in.Facts.Rootless && in.Bundle.Config.Root.Readonly && tree.ReportDir == model.DevDir && !tree.Exists(model.RootDir) {
		return model.DevDir + "/lib64"
	}
	return tree.LibraryDir(false)
}

func hasDevice(devices []specs.LinuxDevice, file string) bool {
	return slices.ContainsFunc(devices, func(d specs.LinuxDevice) bool { return d.Path == file })
}

// addDevice has the runtime make a node and allow it, so that systemd knows of it too.
func addDevice(in Input, edits *spec.Edits, n model.Node) {
	linux := in.Bundle.Config.Linux
	major, minor := int64(n.Major), int64(n.Minor)
	device := specs.LinuxDevice{Path: n.Path, Type: "c", Major: major, Minor: minor, FileMode: new(fs.FileMode(n.Mode)), UID: &n.UID, GID: &n.GID}
	// In a user namespace runc binds the host's file of the same path, and there may be no such
	// owner. So a node that is elsewhere on the host, or not there yet, is left to the hook.
	_, missing := in.Facts.Devices.Missing[n.Path]
	bound := slices.ContainsFunc(linux.Namespaces, func(ns specs.LinuxNamespace) bool { return ns.Type == specs.UserNamespace })
	if bound {
		device.UID, device.GID = nil, nil
	}
	if !hasDevice(linux.Devices, n.Path) && n.HostPath == n.Path && (!bound || !missing) {
		edits.Devices = append(edits.Devices, device)
	}
	// With no rules at all crun filters nothing, and one rule would deny the rest.
	if rules := linux.Resources.Devices; len(rules) > 0 && !devrules.Allows(rules, n.Device()) {
		edits.Rules = append(edits.Rules, specs.LinuxDeviceCgroup{Allow: true, Type: "c", Major: &major, Minor: &minor, Access: "rwm"})
	}
}
