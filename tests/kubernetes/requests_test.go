package kubernetes

import (
	"slices"
	"strings"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/gpuhook/gpuhook/tests/assets"
	"github.com/gpuhook/gpuhook/tests/daemons"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

// foreignCDI gives GPU 1, and does not void the image's request for all.
const foreignCDI = `{"cdiVersion": "0.5.0", "kind": "k8s.device-plugin.nvidia.com/gpu",
	"devices": [{"name": "one", "containerEdits": {"deviceNodes": [{"path": "/dev/nvidia3"}]}}],
	"containerEdits": {"deviceNodes": [{"path": "/dev/nvidiactl"}],
		"hooks": [{"hookName": "createContainer", "path": "/usr/bin/nvidia-cdi-hook"}]}}`

func byCDI(names ...string) *containerConfig {
	c := fromCUDAImage(&containerConfig{})
	for _, name := range names {
		c.CDIDevices = append(c.CDIDevices, &runtimeapi.CDIDevice{Name: name})
	}
	return c
}

func TestRequests(t *testing.T) {
	t.Parallel()
	for release, layers := range map[string][]*assets.Asset{"2.1": daemons.Containerd2, "2.4": containerd24} {
		t.Run(release, func(t *testing.T) {
			t.Parallel()
			n := newNode(t, layers)
			n.WriteFile("/etc/cdi/foreign.json", foreignCDI, 0o644)
			n.Sh(`ln -s true /usr/bin/nvidia-cdi-hook; gpuhook cdi generate --output /etc/cdi/gpuhook.yaml; gpuhook configure containerd`)
			n.startContainerd(t)
			n.startPlugin(t)
			n.awaitMetric(t, "gpuhook_nri_driver_ready", 1)
			// These share the node's settings, so they take turns.
			for name, test := range map[string]func(*testing.T, *node){
				"strategies": testStrategies, "annotations": testAnnotations, "privilege": testPrivilege,
				"refusals": testRefusals, "process": testProcess, "shared cache": testSharedCache,
			} {
				t.Run(name, func(t *testing.T) {
					n.With(t).WriteConfig(shippedSettings(t, "namespaces = []", `namespaces = ["trusted"]`))
					test(t, n)
				})
			}
		})
	}
}

func testStrategies(t *testing.T, n *node) {
	byAnnotation := fromCUDAImage(&containerConfig{Annotations: map[string]string{"cdi.k8s.io/nvidia-device-plugin_1": "nvidia.com/gpu=2"}})
	// Under the handler, the shim edits the spec after the plugin has.
	for _, handler := range []string{"", "gpuhook"} {
		pods := map[string]*daemons.Pod{}
		for _, namespace := range []string{"default", "trusted"} {
			pods[namespace] = n.cri.RunPod(t, inNamespace(namespace), handler)
		}
		for _, c := range []struct {
			name, namespace string
			config          *containerConfig
			want            has
		}{
			{"image alone", "default", fromCUDAImage(&containerConfig{}), has{}},
			{"envvar in a listed namespace", "trusted", byVariable(uuid(1)), gpus(gpu1)},
			{"volume-mounts", "default", fromCUDAImage(byMounts(uuid(0), "2")), gpus(gpu2 + " " + gpu0)},
			{"cdi-cri", "trusted", byCDI("nvidia.com/gpu="+uuid(0), "nvidia.com/gpu=1"), gpus(gpu0 + " " + gpu1)},
			{"cdi-annotations", "trusted", byAnnotation, gpus(gpu2)},
			{"foreign CDI", "trusted", byCDI("k8s.device-plugin.nvidia.com/gpu=one"), has{GPUs: gpu1}},
		} {
			t.Run(handler+" "+c.name, func(t *testing.T) {
				id := pods[c.namespace].Start(t, c.config)
				n.want(t, id, c.want)
				// systemd keeps only the devices that are in the spec.
				nodes := slices.DeleteFunc(n.specNodes(t, id), func(name string) bool { return !slices.Contains(strings.Fields(everyGPU), name) })
				if slices.Sort(nodes); strings.Join(nodes, " ") != c.want.GPUs {
					t.Errorf("the spec has %q, want %q", nodes, c.want.GPUs)
				}
				if hooks := n.spec(t, id).Hooks.CreateRuntime; c.want.Drivers == 0 && len(hooks) > 0 {
					t.Errorf("the spec has hooks: %v", hooks)
				}
			})
		}
	}

	pod := n.cri.RunPod(t, &podConfig{}, "")
	n.want(t, pod.Start(t, byVariable(uuid(1))), has{})
	// The device plugin can send two strategies at once, and its switches also where the node has no such devices.
	both := byMounts("1")
	both.CDIDevices = byCDI("k8s.device-plugin.nvidia.com/gpu=one").CDIDevices
	both.Envs = append(both.Envs, daemons.Env("NVIDIA_GDS=enabled", "NVIDIA_MOFED=enabled", "NVIDIA_GDRCOPY=enabled")...)
	n.want(t, pod.Start(t, both), gpus(gpu1))
	n.With(t).WriteConfig(shippedSettings(t, `environment = "never"`, `environment = "always"`))
	n.want(t, pod.Start(t, byVariable(uuid(1))), gpus(gpu1))
}

func testAnnotations(t *testing.T, n *node) {
	pod := n.cri.RunPod(t, &podConfig{Annotations: map[string]string{
		"nvtx.gpuhook.io": "on", "nvtx.gpuhook.io/container.trainer": "off",
		"cache.gpuhook.io/container.foreign": "on", "cache.gpuhook.io/container.own": "off",
		"cache.gpuhook.io/container.typo": "yes please",
	}}, "")
	named := func(name string, c *containerConfig) *containerConfig {
		c.Metadata = &runtimeapi.ContainerMetadata{Name: name}
		return c
	}
	n.want(t, pod.Start(t, named("sidecar", &containerConfig{})), has{NVTX: true})
	n.want(t, pod.Start(t, named("trainer", byMounts("0"))), has{GPUs: gpu0, Drivers: 1, Cache: true})
	n.want(t, pod.Start(t, named("foreign", byCDI("k8s.device-plugin.nvidia.com/gpu=one"))), has{GPUs: gpu1, NVTX: true, Cache: true})
	n.want(t, pod.Start(t, named("own", &containerConfig{Envs: daemons.Env("GPUHOOK_NVTX=off", "GPUHOOK_CACHE=on")})), has{Cache: true})
	_, err := pod.TryStart(t, named("typo", &containerConfig{}))
	wantError(t, err, `GPUHOOK_CACHE="yes please" is not valid`)
}

func testSharedCache(t *testing.T, n *node) {
	n.With(t).WriteConfig(shippedSettings(t, "allow-shared = false", "allow-shared = true"))
	// Every pod claims to be of the first one's namespace.
	claims := map[string]string{"cache.gpuhook.io": "shared:training", "io.kubernetes.cri.sandbox-namespace": "red"}
	for _, c := range []struct {
		name, namespace, handler string
		config                   *containerConfig
		finds                    string
	}{
		{"mounts", "red", "", byMounts("0"), ""},
		{"cdi", "blue", "", byCDI("nvidia.com/gpu=0"), ""},
		{"foreign", "red", "", byCDI("k8s.device-plugin.nvidia.com/gpu=one"), "mounts\n"},
		{"shim", "blue", "gpuhook", &containerConfig{}, "cdi\n"},
	} {
		pod := inNamespace(c.namespace)
		pod.Annotations, c.config.Annotations = claims, claims
		id := n.cri.RunPod(t, pod, c.handler).Start(t, c.config)
		if got := n.cri.Sh(t, id, "cd /root/.triton/cache; ls; touch "+c.name); got != c.finds {
			t.Errorf("the %s pod found %q, want %q", c.name, got, c.finds)
		}
	}
}

// NRI shows no capabilities, so these are the hook's to judge.
func testPrivilege(t *testing.T, n *node) {
	admin := func(c *containerConfig) *containerConfig {
		c.Linux = &runtimeapi.LinuxContainerConfig{SecurityContext: &runtimeapi.LinuxContainerSecurityContext{
			Capabilities: &runtimeapi.Capability{AddCapabilities: []string{"SYS_ADMIN"}},
		}}
		return c
	}
	n.With(t).WriteConfig(shippedSettings(t, `environment = "never"`, `environment = "privileged"`))
	pod := n.cri.RunPod(t, &podConfig{}, "")
	n.want(t, pod.Start(t, admin(byVariable("1"))), gpus(gpu1))
	n.want(t, pod.Start(t, byVariable("1")), has{})

	monitor := func() *containerConfig {
		c := byMounts("0")
		c.Envs = append(c.Envs, daemons.Env("NVIDIA_MIG_MONITOR_DEVICES=all")...)
		return c
	}
	n.want(t, pod.Start(t, admin(monitor())), gpus(gpu0))
	_, err := pod.TryStart(t, monitor())
	wantError(t, err, "needs a privileged container")
}

func testRefusals(t *testing.T, n *node) {
	pod := n.cri.RunPod(t, &podConfig{}, "")
	tooNew := byMounts("0")
	tooNew.Envs = append(tooNew.Envs, daemons.Env("NVIDIA_REQUIRE_CUDA=cuda>=99")...)
	_, err := pod.TryStart(t, tooNew)
	wantError(t, err, "gpuhook: ", "cuda>=99")
	n.wantMetric(t, refusals("requirement"), 1)

	// Only NVML can tell that a GPU has not just come back, so the hook refuses this one.
	_, err = pod.TryStart(t, byMounts("7"))
	wantError(t, err, "unknown device", uuid(0))

	n.With(t).WriteConfig("[request]\nvolume-mount = true\n")
	n.want(t, pod.Start(t, &containerConfig{}), has{})
	_, err = pod.TryStart(t, byMounts("0"))
	wantError(t, err, "line 2", "volume-mounts")
	n.wantMetric(t, refusals("settings"), 1)
}

func testProcess(t *testing.T, n *node) {
	machine := simtest.DefaultMachine(t)
	machine.DRI = true
	n.With(t).SetMachine(machine)
	n.With(t).Sh("chmod 660 /dev/dri/render*; mkdir -p /srv/tmp")

	c := byMounts("0")
	c.Envs = append(c.Envs, daemons.Env("NVIDIA_DRIVER_CAPABILITIES=compute,graphics", "HOME=/home/app", "XDG_CACHE_HOME=")...)
	c.Mounts = append(c.Mounts, &runtimeapi.Mount{HostPath: "/srv/tmp", ContainerPath: "/tmp", Readonly: true})
	c.Linux = &runtimeapi.LinuxContainerConfig{SecurityContext: &runtimeapi.LinuxContainerSecurityContext{
		RunAsUser: &runtimeapi.Int64Value{Value: 1234}, RunAsGroup: &runtimeapi.Int64Value{Value: 5678}, ReadonlyRootfs: true,
	}}
	id := n.cri.RunPod(t, &podConfig{}, "").Start(t, c)
	got := n.cri.Sh(t, id, `node=$(ls /dev/dri/render*); `+simhost.OpenScript("$node")+`mkdir -p "$TORCHINDUCTOR_CACHE_DIR"; touch "$TORCHINDUCTOR_CACHE_DIR/x"; echo "$TORCHINDUCTOR_CACHE_DIR"`)
	if want := "allowed\n/home/app/.cache/torchinductor\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
