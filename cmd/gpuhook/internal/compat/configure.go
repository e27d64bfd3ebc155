// Package compat does what ctr, nerdctl and scripts expect of nvidia-container-cli.
// It finds the bundle that such a caller does not name, and changes a container
// only through hook.Host.Prepare.
package compat

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/gpuhook/gpuhook/hook"
	"github.com/gpuhook/gpuhook/spec"
)

// Request is what the flags of nvidia-container-cli ask for.
type Request struct {
	Devices, Capabilities, Requirements []string
	MIGConfig, MIGMonitor, IMEXChannels []string
}

// grant returns the devices. The list is never empty, so that the image's environment selects no device.
func (r Request) grant() []string { return append([]string{"none"}, r.Devices...) }

// env returns the rest of the request as the variables that a container would set.
func (r Request) env(allowed []string) []string {
	capabilities := r.Capabilities
	// ctr passes every flag that it knows, by which it means "all".
	if !slices.ContainsFunc(spec.Capabilities(), func(name string) bool { return name != "ngx" && !slices.Contains(capabilities, name) }) {
		capabilities = slices.DeleteFunc(slices.Clone(capabilities), func(name string) bool { return !slices.Contains(allowed, name) })
	}
	env := []string{"NVIDIA_DRIVER_CAPABILITIES=" + strings.Join(capabilities, ",")}
	for i, requirement := range r.Requirements {
		env = append(env, fmt.Sprintf("NVIDIA_REQUIRE_FLAG_%d=%s", i+1, requirement))
	}
	for key, values := range map[string][]string{
		"NVIDIA_MIG_CONFIG_DEVICES": r.MIGConfig, "NVIDIA_MIG_MONITOR_DEVICES": r.MIGMonitor, "NVIDIA_IMEX_CHANNELS": r.IMEXChannels,
	} {
		if len(values) > 0 {
			env = append(env, key+"="+strings.Join(values, ","))
		}
	}
	return env
}

// Plan returns the host's nodes and files that a privileged container would get
// for a request, whatever its image. It changes nothing.
func Plan(host *hook.Host, r Request) (*hook.Diagnosis, error) {
	b, err := spec.NewBundle(&specs.Spec{
		Process: &specs.Process{
			Env:          r.env(host.Settings.Request.AllowedCapabilities),
			Capabilities: &specs.LinuxCapabilities{Bounding: []string{"CAP_SYS_ADMIN"}},
		},
		Hooks: &specs.Hooks{CreateRuntime: []specs.Hook{spec.Hook(spec.HookName, spec.CreateRuntime, r.grant())}},
	})
	if err != nil {
		return nil, err
	}
	return host.Diagnose(b, false)
}

// Configure prepares the container with this root and first process, as the hook would.
func Configure(host *hook.Host, r Request, rootfs string, pid int) (*hook.Plan, error) {
	bundle, err := findBundle(rootfs)
	if err != nil {
		return nil, err
	}
	if err := os.Chdir("/"); err != nil {
		return nil, err
	}
	policy := &host.Settings.Request
	// The planner reads this copy; the process's own environment stays as it is.
	process := bundle.Config.Process
	process.Env = append(process.Env, r.env(policy.AllowedCapabilities)...)
	if len(r.Requirements) > 0 {
		policy.CheckRequirements = true
	}
	if len(r.IMEXChannels) > 0 {
		// The list is now the caller's, and the grant decides all other devices.
		policy.Environment = spec.TrustAlways
	}
	return host.Prepare(hook.Container{Bundle: bundle, PID: pid, Grant: r.grant()})
}

// findBundle finds the spec that the caller does not pass. Runtimes run hooks
// in the bundle's directory, which for containerd also holds the rootfs. A spec
// counts only if it names that root, and neither the image nor another user
// can have written it.
func findBundle(rootfs string) (*spec.Bundle, error) {
	root, err := realPath(rootfs)
	if err != nil {
		return nil, fmt.Errorf("open rootfs: %w", err)
	}
	var reasons []string
	for _, dir := range []string{".", filepath.Dir(root)} {
		bundle, err := bundleOf(root, dir)
		if err == nil {
			return bundle, nil
		}
		reasons = append(reasons, err.Error())
	}
	return nil, fmt.Errorf("find the bundle of %s: %s. Only OCI containers are supported: run this as a hook, in the bundle's folder",
		rootfs, strings.Join(slices.Compact(reasons), "; "))
}

func bundleOf(root, dir string) (*spec.Bundle, error) {
	dir, err := realPath(dir)
	if err != nil {
		return nil, err
	}
	file := filepath.Join(dir, "config.json")
	if strings.HasPrefix(file, root+"/") {
		return nil, fmt.Errorf("%s is inside the image", file)
	}
	info, err := os.Lstat(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, errors.Unwrap(err))
	}
	st, _ := info.Sys().(*syscall.Stat_t)
	if !info.Mode().IsRegular() || st.Uid != 0 && int(st.Uid) != os.Geteuid() || info.Mode()&0o002 != 0 {
		return nil, fmt.Errorf("%s is not a regular file that only this user can write", file)
	}
	bundle, err := spec.ReadBundle(dir)
	if err != nil {
		return nil, err
	}
	named, _ := bundle.Rootfs()
	if named, _ = realPath(named); named != root {
		return nil, fmt.Errorf("%s is another container's", file)
	}
	return bundle, nil
}

func realPath(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}
