package spec

import (
	"reflect"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
)

func bundleOf(t testing.TB, env []string, change func(*specs.Spec)) *Bundle {
	t.Helper()
	config := &specs.Spec{Process: &specs.Process{Env: env}}
	if change != nil {
		change(config)
	}
	b, err := NewBundle(config)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func privileged(s *specs.Spec) {
	s.Process.Capabilities = &specs.LinuxCapabilities{Bounding: []string{"CAP_SYS_ADMIN"}}
}

func granting(grants ...string) func(*specs.Spec) {
	return func(s *specs.Spec) {
		s.Hooks = &specs.Hooks{}
		for _, grant := range grants {
			s.Hooks.CreateRuntime = append(s.Hooks.CreateRuntime, Hook("/bin/"+HookName, CreateRuntime, []string{grant}))
		}
	}
}

func hooked(command string) func(*specs.Spec) {
	return func(s *specs.Spec) {
		s.Hooks = &specs.Hooks{CreateRuntime: []specs.Hook{{Path: "/bin/containerd", Args: strings.Fields(command)}}}
	}
}

func listing(source string, ids ...string) func(*specs.Spec) {
	return func(s *specs.Spec) {
		for _, id := range ids {
			s.Mounts = append(s.Mounts, specs.Mount{Source: source, Destination: deviceListDir + "/" + id})
		}
	}
}

func TestDeviceSources(t *testing.T) {
	const visible = visibleDevices + "="
	annotated := func(s *specs.Spec) {
		s.Annotations = map[string]string{"cdi.k8s.io/b": "nvidia.com/gpu=2", "cdi.k8s.io/a": "k8s.device-plugin.nvidia.com/gpu=1,example.com/nic=0"}
	}
	mounts := func(p *Policy) { p.VolumeMounts = true }
	strict := func(p *Policy) { p.Environment = TrustPrivileged }
	swarm := func(p *Policy) { p.SwarmResources = []string{"A", "B"} }
	for _, c := range []struct {
		name   string
		env    []string
		spec   func(*specs.Spec)
		policy func(*Policy)
		want   string // the ids; "-" is no request at all
	}{
		{name: "unset", want: "-"},
		{name: "empty", env: []string{visible}, want: "-"},
		{name: "void in a list", env: []string{visible + "0,VOID"}, want: "-"},
		{name: "none", env: []string{visible + "none"}, want: ""},
		{name: "untidy list", env: []string{visible + " 1, GPU-a ,,gpu-A,1,"}, want: "1 GPU-a"},
		{name: "first keyword decides", env: []string{visible + "0,All,none"}, want: "all"},
		{name: "last entry wins", env: []string{visible + "7", visible + "0"}, want: "0"},
		{name: "CDI names", env: []string{visible + "nvidia.com/gpu=0,runtime.nvidia.com/gpu=1"}, want: "0 1"},
		{name: "legacy image", env: []string{"CUDA_VERSION=8.0.61"}, want: "all"},
		{name: "current image", env: []string{"CUDA_VERSION=12.4.1", "NVIDIA_REQUIRE_CUDA=cuda>=12.4"}, want: "-"},
		{name: "grants add up and hide the variable", env: []string{visible + "all"}, spec: granting("none", "1", "0,1"), want: "1 0"},
		{name: "void never cancels a grant", env: []string{visible + "void"}, spec: granting("1"), want: "1"},
		{name: "grant of none", env: []string{visible + "all"}, spec: granting("none"), want: ""},
		{name: "ctr's --gpus hides the variable", env: []string{visible + "all"}, spec: hooked("containerd oci-hook -- /bin/nvidia-container-cli -d log configure --device=0,1 -d 2"), want: "0 1 2"},
		{name: "ctr's hook with no device", env: []string{visible + "all"}, spec: hooked("nvidia-container-cli configure --utility"), want: ""},
		{name: "another hook's devices", spec: hooked("other configure --device=0 nvidia-container-cli"), want: "-"},
		{name: "mounts are off by default", spec: listing("/dev/null", "0"), want: "-"},
		{name: "mounts hide the variable", env: []string{visible + "all"}, spec: listing("/dev/null", "0", "cdi/nvidia.com/gpu/1", "cdi/nvidia.com/gpu=2", "imex/0"), policy: mounts, want: "0 1 2"},
		{name: "other mounts grant nothing", spec: listing("/srv/volume", "all"), policy: mounts, want: "-"},
		{name: "annotations are off by default", spec: annotated, want: "-"},
		{name: "annotations", spec: annotated, policy: func(p *Policy) { p.CDIAnnotations = true }, want: "1 2"},
		{name: "swarm", env: []string{visible + "all", "B=1", "A=0"}, policy: swarm, want: "0 1"},
		{name: "empty swarm variable", env: []string{visible + "all", "A="}, policy: swarm, want: "-"},
		{name: "unprivileged", env: []string{visible + "all"}, policy: strict, want: "-"},
		{name: "privileged", env: []string{visible + "all"}, spec: privileged, policy: strict, want: "all"},
		{name: "never", env: []string{visible + "all"}, spec: privileged, policy: func(p *Policy) { p.Environment = TrustNever }, want: "-"},
	} {
		t.Run(c.name, func(t *testing.T) {
			policy := DefaultPolicy()
			if c.policy != nil {
				c.policy(&policy)
			}
			r, err := bundleOf(t, c.env, c.spec).Request(policy)
			got := strings.Join(r.Devices, " ")
			if r.Empty() {
				got = "-"
			}
			if err != nil || got != c.want {
				t.Errorf("got %q, %v; want %q", got, err, c.want)
			}
		})
	}
}

func TestWholeRequest(t *testing.T) {
	got, err := bundleOf(t, []string{
		"NVIDIA_VISIBLE_DEVICES=0", "NVIDIA_DRIVER_CAPABILITIES=Video, compute,video,", "NVIDIA_REQUIRE_CUDA=cuda>=1",
		"NVIDIA_REQUIRE_JETPACK=x", "NVIDIA_REQUIRE_CUDA=cuda>=12", "NVIDIA_IMEX_CHANNELS=3,0,03", "NVIDIA_GDS=enabled",
		"NVIDIA_MIG_MONITOR_DEVICES=all", "GPUHOOK_NVTX=off", "GPUHOOK_CACHE=shared:team-1", "GPUHOOK_OPTIONAL=1",
	}, privileged).Request(DefaultPolicy())
	want := Request{
		Driver: true, Devices: []string{"0"}, Capabilities: []string{"compute", "video"}, Optional: true,
		Requirements: []Requirement{{"NVIDIA_REQUIRE_CUDA", "cuda>=12"}}, IMEXChannels: []int{0, 3}, GDS: true, MIGMonitor: true,
		Cache: true, SharedCache: "team-1",
		Origins: map[string]string{
			"devices": "NVIDIA_VISIBLE_DEVICES", "capabilities": "NVIDIA_DRIVER_CAPABILITIES",
			"nvtx": "GPUHOOK_NVTX", "cache": "GPUHOOK_CACHE", "optional": "GPUHOOK_OPTIONAL",
		},
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v\nwant %+v", got, err, want)
	}
}

func TestBadRequests(t *testing.T) {
	for variable, want := range map[string]string{
		"NVIDIA_DRIVER_CAPABILITIES=compte":             `unknown capability "compte"; the valid ones are compat32, compute`,
		"NVIDIA_DRIVER_CAPABILITIES=video":              `capability "video" is not allowed`,
		"NVIDIA_MIG_CONFIG_DEVICES=all":                 "needs a privileged container",
		"NVIDIA_IMEX_CHANNELS=1048576":                  "0 to 1048575",
		"CUDA_VERSION=twelve":                           `CUDA_VERSION="twelve" is not a version`,
		"GPUHOOK_NVTX=maybe":                            "use on or off",
		"GPUHOOK_OPTIONAL=2":                            "use 1 or 0",
		"GPUHOOK_CACHE=shared":                          "NAME in shared:NAME",
		"GPUHOOK_CACHE=shared:../x":                     "NAME in shared:NAME",
		visibleDevices + "=" + deviceListDir:            "volume-mounts = true",
		visibleDevices + "=" + strings.Repeat("0", 7e4): "longer than the limit of 64 KiB",
	} {
		policy := DefaultPolicy()
		policy.AllowedCapabilities = []string{"compute", "utility"}
		_, err := bundleOf(t, []string{visibleDevices + "=0", variable}, nil).Request(policy)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60s: got %v; want %q", variable, err, want)
		}
	}
}

func FuzzRequest(f *testing.F) {
	f.Add("all", "compute,utility", "shared:a", "0,1")
	f.Add("0:1, MIG-GPU-x/1/0,none", "ALL", "off", "all")
	f.Add("nvidia.com/gpu=0", ",", "shared:../", "-1")
	f.Fuzz(func(t *testing.T, devices, capabilities, cache, channels string) {
		r, err := bundleOf(t, []string{
			visibleDevices + "=" + devices, "NVIDIA_DRIVER_CAPABILITIES=" + capabilities, "GPUHOOK_CACHE=" + cache, "NVIDIA_IMEX_CHANNELS=" + channels,
		}, nil).Request(DefaultPolicy())
		if err != nil {
			return
		}
		if strings.ContainsAny(r.SharedCache, "./\x00") || !r.Driver && len(r.Devices)+len(r.Capabilities)+len(r.IMEXChannels) > 0 {
			t.Errorf("accepted %+v", r)
		}
	})
}
