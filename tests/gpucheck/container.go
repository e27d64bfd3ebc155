package main

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"

	specs "github.com/opencontainers/runtime-spec/specs-go"
)

// container runs the check in a fresh copy of the image, granted one device of the parent GPU.
func (k *kit) container(door, uuid, parent string) (out string, err error) {
	bundle, err := os.MkdirTemp("", "gpu-check-")
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(bundle)) }()
	if err := os.CopyFS(filepath.Join(bundle, "rootfs"), os.DirFS(filepath.Join(k.dir, "image"))); err != nil {
		return "", err
	}

	spec, runtime := newSpec(uuid, parent), k.program("gpuhook-runtime")
	if door == "hook" {
		runtime = k.program("runc")
		spec.Hooks = &specs.Hooks{CreateRuntime: []specs.Hook{{
			Path: k.program("gpuhook-prestart"), Args: []string{"gpuhook-prestart", "createRuntime"}, Env: spec.Process.Env[:1],
		}}}
	}
	config, err := json.Marshal(spec)
	if err == nil {
		err = os.WriteFile(filepath.Join(bundle, "config.json"), config, 0o644)
	}
	if err != nil {
		return "", err
	}
	state, id := "--root="+filepath.Join(bundle, "state"), filepath.Base(bundle)
	if out, err = k.output(nil, runtime, state, "run", "--bundle", bundle, id); err != nil {
		// Only a run that timed out leaves a container to delete.
		_, _ = k.output(nil, k.program("runc"), state, "delete", "--force", id)
	}
	return out, err
}

// newSpec describes a container with no capability and no device but the runtime's own.
func newSpec(uuid, parent string) *specs.Spec {
	return &specs.Spec{
		Version: "1.0.2",
		Root:    &specs.Root{Path: "rootfs"},
		Process: &specs.Process{
			Args: []string{"/check", parent}, Cwd: "/",
			Env:          []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin", "NVIDIA_VISIBLE_DEVICES=" + uuid},
			Capabilities: &specs.LinuxCapabilities{}, NoNewPrivileges: true,
		},
		Mounts: []specs.Mount{
			{Destination: "/proc", Type: "proc", Source: "proc"},
			{Destination: "/dev", Type: "tmpfs", Source: "tmpfs", Options: []string{"nosuid", "mode=755"}},
			{Destination: "/dev/shm", Type: "tmpfs", Source: "shm", Options: []string{"nosuid", "nodev", "size=65536k"}},
			{Destination: "/sys", Type: "sysfs", Source: "sysfs", Options: []string{"nosuid", "nodev", "noexec", "ro"}},
		},
		Linux: &specs.Linux{
			Namespaces: []specs.LinuxNamespace{
				{Type: specs.MountNamespace}, {Type: specs.PIDNamespace}, {Type: specs.IPCNamespace}, {Type: specs.NetworkNamespace},
			},
			Resources: &specs.LinuxResources{Devices: []specs.LinuxDeviceCgroup{{Allow: false, Access: "rwm"}}},
		},
	}
}
