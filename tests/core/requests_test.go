package core

import (
	"fmt"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/gpuhook/gpuhook/tests/assets"
	"github.com/gpuhook/gpuhook/tests/simgpu"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

// usable lists the nodes that exist and open, leaving out the control nodes.
var usable = `cd /dev; echo $(for n in $(find . -type c | grep -E 'nvidia|dri|gdr|infini' | grep -vE 'nvidiactl|uvm' | cut -c3- | sort); do
	[ "$(` + simhost.OpenScript("$n") + `)" = allowed ] && echo $n || echo "denied:$n"; done)`

func TestDeviceSpellings(t *testing.T) {
	t.Parallel()
	m := simtest.DefaultMachine(t)
	m.GPUs[1] = m.GPUs[1].WithMIG(2)
	h := simtest.New(t, simhost.Options{Machine: &m})
	gpu, parent, slice := m.GPUs[0], m.GPUs[1], m.GPUs[1].MIG[1]
	caps := func(d simgpu.MIGDevice) string {
		return fmt.Sprintf("nvidia-caps/nvidia-cap%d nvidia-caps/nvidia-cap%d ",
			simgpu.GPUInstanceMinor(parent.Minor, d.GPUInstance), simgpu.ComputeInstanceMinor(parent.Minor, d.GPUInstance, d.ComputeInstance))
	}
	mig := caps(slice) + "nvidia3"
	cases := map[string]string{
		"none": "", "0": "nvidia2", "2 , 0,0,": "nvidia0 nvidia2", "nvidia.com/gpu=2": "nvidia0",
		gpu.UUID: "nvidia2", strings.ToLower(gpu.UUID) + ",0": "nvidia2",
		gpu.PCIAddress: "nvidia2", "0000" + strings.ToUpper(gpu.PCIAddress): "nvidia2", gpu.PCIAddress[5:]: "nvidia2",
		"1:1": mig, slice.UUID: mig, "mig1:1": mig, parent.UUID + ":1": mig,
		fmt.Sprintf("MIG-%s/%d/%d", parent.UUID, slice.GPUInstance, slice.ComputeInstance): mig,
		"ALL": caps(parent.MIG[0]) + caps(slice) + "nvidia0 nvidia2 nvidia3",
	}
	simtest.Each(t, twoDoors, func(t *testing.T, via simhost.Via) {
		h := h.With(t)
		for devices, want := range cases {
			equal(t, devices, h.NewBundle(env("NVIDIA_VISIBLE_DEVICES="+devices)).Sh(via, "test -c /dev/nvidiactl; "+usable), want)
		}
		for _, devices := range []string{"3", "1:2", "0:0", "MIG-nope", gpu.UUID[:12], "example.com/nic=0", "0,capabilities=compute"} {
			refused(t, h.NewBundle(env("NVIDIA_VISIBLE_DEVICES="+devices)), via, "unknown device", "1:1 "+slice.UUID)
		}
		warned(t, h.NewBundle(env("NVIDIA_VISIBLE_DEVICES=1")), via, "mig-no-instance")

		sibling := simgpu.GPUInstanceMinor(parent.Minor, parent.MIG[0].GPUInstance)
		script := fmt.Sprintf("mknod /dev/x c %d %d; %s", simgpu.CapsMajor, sibling, simhost.OpenScript("/dev/x"))
		equal(t, "the other slice", h.NewBundle(env("NVIDIA_VISIBLE_DEVICES=1:1")).Sh(via, script), "denied")
	})
}

func TestOtherDevices(t *testing.T) {
	t.Parallel()
	m := simtest.DefaultMachine(t)
	m.GDS, m.GDRCopy, m.MOFED, m.IMEXChannels, m.NVSwitches = true, true, true, 3, 1
	h := simtest.New(t, simhost.Options{Machine: &m})
	const none = "NVIDIA_VISIBLE_DEVICES=none"
	simtest.Each(t, twoDoors, func(t *testing.T, via simhost.Via) {
		h := h.With(t)
		for variable, want := range map[string]string{
			"NVIDIA_GDS=enabled":       "nvidia-fs0 nvidia-fs1",
			"NVIDIA_GDS=disabled":      "",
			"NVIDIA_GDRCOPY=enabled":   "gdrdrv",
			"NVIDIA_MOFED=enabled":     "infiniband/rdma_cm infiniband/uverbs0 infiniband/uverbs1",
			"NVIDIA_NVSWITCH=enabled":  "nvidia-nvswitch0 nvidia-nvswitchctl",
			"NVIDIA_IMEX_CHANNELS=2,0": "nvidia-caps-imex-channels/channel0 nvidia-caps-imex-channels/channel2",
			"NVIDIA_IMEX_CHANNELS=all": "",
		} {
			equal(t, variable, h.NewBundle(env(none, variable)).Sh(via, usable), want)
		}
		for variable, want := range map[string]string{"NVIDIA_MIG_CONFIG_DEVICES=all": "nvidia-cap1", "NVIDIA_MIG_MONITOR_DEVICES=all": "nvidia-cap2"} {
			b := h.NewBundle(env(none, variable))
			refused(t, b, via, "needs a privileged container")
			makePrivileged(b)
			equal(t, variable, b.Sh(via, usable), "nvidia-caps/"+want)
		}
	})
}

func TestOneLostGPUCostsOnlyItself(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]simgpu.Fault{"lost": {Code: simgpu.GPULost}, "crashes": {Crash: true}, "unlisted": {Unlisted: true}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := simtest.DefaultMachine(t)
			m.GPUs[1].Fault = fault
			h := simtest.New(t, simhost.Options{Machine: &m})
			for _, via := range twoDoors {
				h.WriteConfig("")
				equal(t, "the GPU after it", h.NewBundle(env("NVIDIA_VISIBLE_DEVICES=2")).Sh(via, usable), "nvidia0")
				refused(t, h.NewBundle(env("NVIDIA_VISIBLE_DEVICES=1")), via, "GPU 1 ("+m.GPUs[1].UUID+") has failed")
				all := h.NewBundle(env("NVIDIA_VISIBLE_DEVICES=all"))
				refused(t, all, via, "GPU 1", `failed = "skip"`)
				h.WriteConfig("devices.failed = 'skip'")
				equal(t, "all", all.Sh(via, usable), "nvidia0 nvidia2")
				warned(t, all, via, "gpu-failed", "shm-small")
			}
		})
	}
}

func TestWhoMayAsk(t *testing.T) {
	t.Parallel()
	const all = "NVIDIA_VISIBLE_DEVICES=all"
	listed := func(b *simtest.Bundle) { bind(b, "/dev/null", "/var/run/nvidia-container-devices/1") }
	annotated := func(b *simtest.Bundle) { b.Spec.Annotations["cdi.k8s.io/x"] = "nvidia.com/gpu=2" }
	inNamespace := func(b *simtest.Bundle) { b.Spec.Annotations["io.kubernetes.cri.sandbox-namespace"] = "ml" }
	for name, c := range map[string]struct {
		settings string
		env      []string
		change   func(*simtest.Bundle)
		want     string
	}{
		"mount list":           {"volume-mounts = true", []string{all}, listed, "nvidia3"},
		"mount list, off":      {"", nil, listed, ""},
		"annotation":           {"cdi-annotations = true", []string{all}, annotated, "nvidia0"},
		"annotation, off":      {"", nil, annotated, ""},
		"swarm":                {"swarm-resources = ['DOCKER_RESOURCE_GPU']", []string{all, "DOCKER_RESOURCE_GPU=0"}, nil, "nvidia2"},
		"legacy image":         {"", []string{"CUDA_VERSION=8.0.61"}, nil, "nvidia0 nvidia2 nvidia3"},
		"strict, unprivileged": {"environment = 'privileged'", []string{all}, nil, ""},
		"strict, privileged":   {"environment = 'privileged'", []string{gpu0}, makePrivileged, "nvidia2"},
		"a forged namespace":   {"environment = 'never'\nenvironment-namespaces = ['ml']", []string{all}, inNamespace, ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := simtest.New(t, simhost.Options{})
			h.WriteConfig("[request]\n" + c.settings)
			for _, via := range twoDoors {
				b := h.NewBundle(env(c.env...))
				if c.change != nil {
					c.change(b)
				}
				r := b.Run(via, "sh", "-c", usable)
				simtest.Check(t, r.Err())
				equal(t, "nodes", r.Stdout, c.want)
				if name == "strict, unprivileged" {
					contains(t, map[simhost.Via]string{viaHook: h.Syslog(), viaShim: r.RuntimeLog}[via], "[request] environment", "gets no GPU")
				}
			}
		})
	}
}

func TestCapabilitySettings(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	h.WriteConfig("[request]\ndefault-capabilities = ['utility']\nallowed-capabilities = ['utility', 'video']")
	for _, via := range twoDoors {
		for value, want := range map[string]string{"": "utility", "all": "utility video", "Video ,, video": "video"} {
			equal(t, value, strings.Join(reportOf(t, h.NewBundle(env(gpu0, "NVIDIA_DRIVER_CAPABILITIES="+value)), via).Capabilities, " "), want)
		}
		refused(t, h.NewBundle(env(gpu0, "NVIDIA_DRIVER_CAPABILITIES=graphics")), via, "not allowed", "utility, video")
		refused(t, h.NewBundle(env(gpu0, "NVIDIA_DRIVER_CAPABILITIES=gfx")), via, `"gfx"`, "compat32, compute, display")
	}
}

func TestRequirementsAreChecked(t *testing.T) {
	t.Parallel()
	m := simtest.DefaultMachine(t)
	m.GPUs[1].ComputeCapability = "7.0"
	h := simtest.New(t, simhost.Options{Machine: &m})
	simtest.Each(t, twoDoors, func(t *testing.T, via simhost.Via) {
		h := h.With(t)
		for variables, want := range map[string][]string{
			"NVIDIA_REQUIRE_CUDA=cuda>=12.8":                            {"unsatisfied condition: cuda>=12.8", "CUDA 12.2", "minor version", "NVIDIA_DISABLE_REQUIRE=1"},
			"NVIDIA_REQUIRE_CUDA=cuda>=13.0":                            {"unsatisfied condition: cuda>=13.0", "major version"},
			"NVIDIA_REQUIRE_ARCH=arch>=8.0 NVIDIA_VISIBLE_DEVICES=0,1":  {"unsatisfied condition: arch>=8.0", "arch 7.0"},
			"CUDA_VERSION=cu118":                                        {`"cu118"`, "NVIDIA_DISABLE_REQUIRE=1"},
			"CUDA_VERSION=cu118 NVIDIA_DISABLE_REQUIRE=1":               nil,
			"CUDA_VERSION=13.1.0":                                       {"unsatisfied condition: cuda>=13.1"},
			"NVIDIA_REQUIRE_CUDA=cudo>=12":                              {`"cudo>=12"`, "cuda, driver, arch and brand"},
			"NVIDIA_REQUIRE_CUDA=cuda>=13 NVIDIA_DISABLE_REQUIRE=false": {"unsatisfied condition"},
			"NVIDIA_REQUIRE_CUDA=cuda>=13 NVIDIA_DISABLE_REQUIRE=1":     nil,
			"NVIDIA_REQUIRE_ARCH=arch>=8.0":                             nil,
		} {
			b := h.NewBundle(env(append([]string{gpu0}, strings.Fields(variables)...)...))
			if want != nil {
				refused(t, b, via, want...)
			} else {
				equal(t, variables, b.Sh(via, usable), "nvidia2")
			}
		}
	})
}

func TestOptionalByDefault(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{Driver: simhost.NoDriver})
	h.WriteConfig("request.optional = true")
	for _, via := range twoDoors {
		warned(t, h.NewBundle(env(cudaImageEnv()...)), via, "no-gpu")
		refused(t, h.NewBundle(env(gpu0, "GPUHOOK_OPTIONAL=0")), via, "no NVIDIA driver", "GPUHOOK_OPTIONAL=1")
	}
}

func TestOptionalForeignImageStartsWithoutGPUs(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	for _, via := range twoDoors {
		b := h.NewBundle(simhost.BundleOptions{Image: assets.ARM64Image, Env: []string{gpu0, "GPUHOOK_OPTIONAL=1"}})
		// A native static program stands in for the emulator.
		h.Sh("cp " + simtest.AssetDir(t, assets.BusyboxImage) + "/bin/busybox " + b.Rootfs)
		r := b.Run(via, "/busybox", "cat", "/dev/gpuhook/report.json", "/usr/local/include/nvtx3/nvToolsExt.h", "/dev/nvidiactl")
		contains(t, r.Stdout, `"gpus": []`, "architecture is arm64", "NVTX_VERSION")
		contains(t, r.Stderr, "No such file")
	}
}

func TestOtherGPUsAreMaskedInProc(t *testing.T) {
	t.Parallel()
	m := simtest.DefaultMachine(t)
	m.ModifyDeviceFiles = true
	h := simtest.New(t, simhost.Options{Machine: &m})
	const show = "cd /proc/driver/nvidia; ls gpus; grep ^ModifyDeviceFiles params; grep -c . version; (echo x >params) 2>/dev/null || echo read-only"
	simtest.Each(t, simtest.Doors(), func(t *testing.T, via simhost.Via) {
		b := h.With(t).NewBundle(env(gpu0))
		// No module serves a container's own /proc here, so an earlier hook puts the folder there.
		b.Spec.Hooks = &specs.Hooks{Prestart: []specs.Hook{{Path: "/bin/sh", Env: []string{"PATH=/usr/bin:/bin"}, Args: []string{
			"sh", "-ec", `pid=$(sed -n 's/.*"pid": *\([0-9]*\).*/\1/p'); d=` + b.Rootfs + `/proc/driver
			nsenter -m -t $pid sh -ec "mount -t tmpfs tmpfs $d; cp -r /proc/driver/nvidia $d"`,
		}}}}
		equal(t, "masked", b.Sh(via, show), m.GPUs[0].PCIAddress+"\nModifyDeviceFiles: 0\n2\nread-only")
	})
}

func TestSharedMemory(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	h.Sh("mkdir -p /srv/shm; mount -t tmpfs -o size=64m shm /srv/shm")
	const two, size = "NVIDIA_VISIBLE_DEVICES=0,1", `df -k /dev/shm | awk 'END { print $2 / 1024 }'`
	sized := func(option string) *simtest.Bundle {
		b := h.NewBundle(env(two))
		b.Spec.Mounts[3].Options = []string{option}
		return b
	}
	shared := func() *simtest.Bundle {
		b := h.NewBundle(env(two))
		b.Spec.Mounts[3] = specs.Mount{Type: "bind", Source: "/srv/shm", Destination: "/dev/shm", Options: []string{"rbind"}}
		return b
	}
	for _, via := range twoDoors {
		contains(t, warned(t, sized("size=67108864"), via, "shm-small"), "--shm-size")
		warned(t, shared(), via, "shm-small")
		warned(t, sized("size=1g"), via)
		warned(t, h.NewBundle(env(gpu0)), via)
	}
	h.WriteConfig("shm.size = '512MiB'")
	equal(t, "the default", sized("size=65536k").Sh(viaShim, size), "512")
	warned(t, sized("size=65536k"), viaShim)
	equal(t, "another size", sized("size=32m").Sh(viaShim, size), "32")
	equal(t, "a shared one", shared().Sh(viaShim, size), "64")
	equal(t, "no GPU", h.NewBundle(env("GPUHOOK_CACHE=on")).Sh(viaShim, size), "64")
}
