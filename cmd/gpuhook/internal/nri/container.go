package nri

import (
	"path"
	"reflect"
	"slices"
	"strings"

	"github.com/containerd/nri/pkg/api"
	nriplugin "github.com/containerd/nri/pkg/plugin"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/gpuhook/gpuhook/spec"
)

// addedEnv returns the variables by which the pod's annotations and the
// container's CDI devices reach the hook and the shim, which see neither.
func addedEnv(pod *api.PodSandbox, ctr *api.Container) []string {
	var env []string
	for _, a := range [...]struct{ annotation, variable string }{
		{"nvtx.gpuhook.io", "GPUHOOK_NVTX"},
		{"cache.gpuhook.io", "GPUHOOK_CACHE"},
	} {
		value, annotated := nriplugin.GetEffectiveAnnotation(pod, a.annotation, ctr.GetName())
		own := slices.ContainsFunc(ctr.GetEnv(), func(v string) bool { return strings.HasPrefix(v, a.variable+"=") })
		if annotated && !own {
			env = append(env, a.variable+"="+value)
		}
	}
	// CUDA images ask for all GPUs, which must not add to those that CDI gave.
	// Most CDI specs see to that themselves, in the same way.
	const void = "NVIDIA_VISIBLE_DEVICES=void"
	if hasCDIGPUs(ctr) && !slices.Contains(ctr.GetEnv(), void) {
		env = append(env, void)
	}
	return env
}

// hasCDIGPUs reports whether the engine has injected NVIDIA GPUs from a CDI spec.
func hasCDIGPUs(ctr *api.Container) bool {
	var names []string
	for _, device := range ctr.GetCDIDevices() {
		names = append(names, device.GetName())
	}
	for key, value := range ctr.GetAnnotations() {
		if strings.HasPrefix(key, "cdi.k8s.io/") {
			names = append(names, strings.Split(value, ",")...)
		}
	}
	isGPU := func(name string) bool {
		kind, _, _ := strings.Cut("."+name, "=")
		// The second is the vendor of NVIDIA's driver for dynamic resource allocation.
		return strings.HasSuffix(kind, ".nvidia.com/gpu") || strings.HasPrefix(kind, ".k8s.gpu.nvidia.com/")
	}
	// Older releases of containerd do not list the devices, but do show their hooks.
	isToolkit := func(h *api.Hook) bool {
		return slices.Contains([]string{"nvidia-cdi-hook", "nvidia-ctk"}, path.Base(h.GetPath()))
	}
	return slices.ContainsFunc(names, isGPU) || slices.ContainsFunc(ctr.GetHooks().GetCreateContainer(), isToolkit)
}

// toSpec rebuilds as much of a container's spec as NRI shows. Annotations are
// left out: NRI mixes in CRI's, which the hook will not find in the real spec.
func toSpec(ctr *api.Container, addedEnv []string) *specs.Spec {
	linux, hooks := ctr.GetLinux(), ctr.GetHooks()
	return &specs.Spec{
		Process: &specs.Process{
			Env:  slices.Concat(ctr.GetEnv(), addedEnv),
			User: specs.User{UID: ctr.GetUser().GetUid(), GID: ctr.GetUser().GetGid()},
		},
		Mounts: convert(ctr.GetMounts(), func(m *api.Mount) specs.Mount { return m.ToOCI(nil) }),
		Hooks: &specs.Hooks{
			Prestart:        convert(hooks.GetPrestart(), (*api.Hook).ToOCI),
			CreateRuntime:   convert(hooks.GetCreateRuntime(), (*api.Hook).ToOCI),
			CreateContainer: convert(hooks.GetCreateContainer(), (*api.Hook).ToOCI),
		},
		Linux: &specs.Linux{
			Devices: convert(linux.GetDevices(), (*api.LinuxDevice).ToOCI),
			Namespaces: convert(linux.GetNamespaces(), func(ns *api.LinuxNamespace) specs.LinuxNamespace {
				return specs.LinuxNamespace{Type: specs.LinuxNamespaceType(ns.GetType()), Path: ns.GetPath()}
			}),
			Resources: linux.GetResources().ToOCI(),
		},
	}
}

func convert[A, B any](list []A, fn func(A) B) []B {
	var out []B
	for _, a := range list {
		out = append(out, fn(a))
	}
	return out
}

// adjustment converts edits for NRI. What an earlier plugin has added is in ctr
// already, so a second copy of ours, as during a rollout, adds nothing twice.
func adjustment(ctr *api.Container, edits spec.Edits) *api.ContainerAdjustment {
	if edits.Stage == "" && len(edits.Env) == 0 {
		return nil
	}
	a := &api.ContainerAdjustment{}
	for _, entry := range edits.Env {
		key, value, _ := strings.Cut(entry, "=")
		a.AddEnv(key, value)
	}
	if edits.Stage == "" {
		return a
	}

	rules := edits.Rules
	for _, d := range edits.Devices {
		// Older releases of containerd do not show the user, so the hook must make
		// a node that belongs to the user's group.
		if ctr.GetUser() == nil && *d.FileMode&0o006 != 0o006 && *d.FileMode&0o060 != 0 {
			continue
		}
		a.AddDevice(api.FromOCILinuxDevices([]specs.LinuxDevice{d})[0])
		// NRI adds the rule for each device itself.
		rules = slices.DeleteFunc(rules, func(r specs.LinuxDeviceCgroup) bool { return *r.Major == d.Major && *r.Minor == d.Minor })
	}
	if len(rules) > 0 {
		if a.Linux == nil {
			a.Linux = &api.LinuxContainerAdjustment{}
		}
		a.Linux.Resources = api.FromOCILinuxResources(&specs.LinuxResources{Devices: rules}, nil)
	}

	entry := api.FromOCIHookSlice([]specs.Hook{edits.Hook})
	hooks, existing := &api.Hooks{CreateRuntime: entry}, ctr.GetHooks().GetCreateRuntime()
	if edits.Stage == spec.CreateContainer {
		hooks, existing = &api.Hooks{CreateContainer: entry}, ctr.GetHooks().GetCreateContainer()
	}
	if !slices.ContainsFunc(existing, func(h *api.Hook) bool { return reflect.DeepEqual(h.ToOCI(), edits.Hook) }) {
		a.AddHooks(hooks)
	}
	return a
}
