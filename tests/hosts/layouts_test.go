package hosts

import (
	"testing"

	"github.com/gpuhook/gpuhook/tests/simgpu"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

// useDriver loads libcuda by both its names, runs the driver's program, which
// loads NVML, and lists the nodes. The image has no variable that helps.
const useDriver = "probe libcuda.so.1 libcuda.so; nvidia-smi\n" + listNodes

const computeNodes = "nvidia-uvm nvidia-uvm-tools nvidia2 nvidiactl"

type layout struct {
	name string
	// libraries is the folder whose libcuda the container must load.
	libraries, install, config string
}

func (l layout) String() string { return l.name }

func TestDriverIsFoundOn(t *testing.T) {
	t.Parallel()
	simtest.Each(t, []layout{
		{name: "Ubuntu", libraries: "$T", install: `core $T; put /tmp/probe /usr/bin/nvidia-smi; ldconfig -n $T`},
		{name: "RHEL", libraries: "/usr/lib64", install: `core /usr/lib64; put /tmp/probe /usr/bin/nvidia-smi
			lib /usr/lib/libcuda.so.$V libcuda.so.1 -m32`},
		{name: "Arch", libraries: "/usr/lib", install: `core /usr/lib; put /tmp/probe /usr/bin/nvidia-smi
			lib /usr/lib32/libcuda.so.$V libcuda.so.1 -m32`},
		{name: "Debian with two branches", libraries: "$T/nvidia/tesla-535", install: `
			core $T/nvidia/tesla-535; put /tmp/probe /usr/lib/nvidia/tesla-535/nvidia-smi
			core $T/nvidia/current ` + newer + `; put /bin/false /usr/lib/nvidia/current/nvidia-smi
			link /usr/lib/nvidia/current/nvidia-smi /usr/bin/nvidia-smi
			link $T/nvidia/current/libcuda.so.` + newer + ` /etc/alternatives/libcuda; link /etc/alternatives/libcuda $T/libcuda.so.1`},
		{name: "a driver container", libraries: "/run/nvidia/driver/opt/lib", install: `R=/run/nvidia/driver
			core $R/opt/lib; link /opt/lib $R/usr/lib64; put /tmp/probe $R/opt/smi; link /opt/smi $R/usr/bin/nvidia-smi`},
		{name: "GKE", libraries: "/home/kubernetes/bin/nvidia/lib64", install: `R=/home/kubernetes/bin/nvidia
			core $R/lib64; put /tmp/probe $R/bin/nvidia-smi`},
		{
			name: "a configured root", libraries: "/opt/gpu/lib64", install: `core /opt/gpu/lib64; put /tmp/probe /opt/gpu/bin/nvidia-smi
			core $T; mkdir /opt/gpu/dev; mknod /opt/gpu/dev/nvidiactl c 1 3`,
			config: "[driver]\nroot = '/opt/gpu'\ndevice-root = '/'\nload-modules = false\n",
		},
		{
			name: "configured folders", libraries: "/opt/gpu/lib", install: `core /opt/gpu/lib; put /tmp/probe /opt/gpu/bin/nvidia-smi`,
			config: "[driver]\nlibrary-dirs = ['/opt/gpu/lib']\n",
		},
		{name: "a host with no loader cache", libraries: "/opt/gpu/lib", install: `core /opt/gpu/lib; put /tmp/probe /usr/bin/nvidia-smi
			text /etc/ld.so.conf.d/gpu.conf /opt/gpu/lib; rm /etc/ld.so.cache`},
		{name: "a host with a stale loader cache", libraries: "$T", install: `core $T ` + newer + `; ldconfig; rm $T/*.` + newer + `
			core $T; put /tmp/probe /usr/bin/nvidia-smi`},
		{name: "a host where only the cache knows", libraries: "/opt/gpu/lib", install: `core /opt/gpu/lib; put /tmp/probe /usr/bin/nvidia-smi
			ldconfig /opt/gpu/lib`},
		{name: "a host whose ldconfig is a wrapper", libraries: "$T", install: `core $T; put /tmp/probe /usr/bin/nvidia-smi
			mv /sbin/ldconfig /sbin/ldconfig.real; text /sbin/ldconfig '#!/bin/sh' 'exit 1'; chmod +x /sbin/ldconfig`},
		{name: "a host with no ldconfig", libraries: "$T", install: `core $T; put /tmp/probe /usr/bin/nvidia-smi; rm /sbin/ldconfig`},
	}, func(t *testing.T, l layout) {
		h := emptyHost(t, nil)
		h.install(l.install)
		if l.config != "" {
			h.WriteConfig(l.config)
		}
		cuda := l.libraries + "/libcuda.so.$V"
		h.expectInside("compute,utility", useDriver, cuda, cuda, "libnvidia-ml.so.$V", computeNodes)
	})
}

func TestNixOS(t *testing.T) {
	t.Parallel()
	h := emptyHost(t, nil)
	simtest.Check(t, h.CopyIn("testdata/probe.c", "/tmp/probe.c"))
	h.install(`S=/nix/store; D=$S/aaa-nvidia-x11; P=$S/bbb-graphics-drivers; C=$S/ccc-glibc/lib
		core $D/lib; lib $D/lib/libGLX_nvidia.so.$V libGLX_nvidia.so.0; ldconfig -n $D/lib
		text $P/share/vulkan/icd.d/nvidia_icd.x86_64.json '{"ICD": {"library_path": "'$D'/lib/libGLX_nvidia.so.0"}}'
		link $D/lib/libcuda.so.1 $P/lib/libcuda.so.1; link $P /run/opengl-driver
		put $T/ld-linux-x86-64.so.2 $C/ld.so; put $T/libc.so.6 $C/libc.so.6; mkdir $S/ddd-bin
		gcc -o $S/ddd-bin/nvidia-smi /tmp/probe.c -Wl,--dynamic-linker,$C/ld.so,-rpath,$C:$D/lib
		link $S/ddd-bin/nvidia-smi /run/current-system/sw/bin/nvidia-smi`)
	const cuda = "/nix/store/aaa-nvidia-x11/lib/libcuda.so.$V"
	h.expectInside("compute,utility", useDriver, cuda, cuda, "libnvidia-ml.so.$V", computeNodes)
	h.expectInside("compute", `ldconfig -p | awk '/libcuda/ {print $1}' | grep -v $(readlink /.gpuhook/lib64/libcuda.so.1)`,
		"libcuda.so.1 libcuda.so")
	h.expectInside("graphics", `probe $(sed -n 's/.*library_path": "\(.*\)"/\1/p' /etc/vulkan/icd.d/*)`,
		"/nix/store/aaa-nvidia-x11/lib/libGLX_nvidia.so.$V")
}

func TestWSL(t *testing.T) {
	t.Parallel()
	h := emptyHost(t, func(m *simgpu.Machine) { m.Platform, m.GPUs = simgpu.WSL, m.GPUs[:1] })
	h.install(`L=/usr/lib/wsl/lib; S=/usr/lib/wsl/drivers/nv_dispi.inf_amd64_1
		lib $L/libdxcore.so libdxcore.so; lib $S/libcuda.so.1.1 libcuda.so.1; text $S/nvcubins.bin cubins
		put /tmp/nvml $S/libnvidia-ml.so.1; put /tmp/probe $S/nvidia-smi`)
	const (
		store  = "/usr/lib/wsl/drivers/nv_dispi.inf_amd64_1"
		dxcore = "/usr/lib/wsl/lib/libdxcore.so"
		script = useDriver + "probe libdxcore.so " + dxcore + " " + store + "/libcuda.so.1.1; cat " + store + "/nvcubins.bin"
		rest   = "libnvidia-ml.so.1 dxg " + dxcore + " " + dxcore + " " + store + "/libcuda.so.1.1 cubins"
	)
	h.expectInside("compute,utility", script, store+"/libcuda.so.1.1", store+"/libcuda.so.1.1", rest)

	// The loader that Windows provides knows which store is running.
	h.install(`lib /usr/lib/wsl/lib/libcuda.so.1 libcuda.so.1`)
	h.expectInside("compute,utility", script, "/usr/lib/wsl/lib/libcuda.so.1", "/usr/lib/wsl/lib/libcuda.so.1", rest)
}

func TestJetson(t *testing.T) {
	t.Parallel()
	simtest.Each(t, []string{"with NVML", "without NVML"}, func(t *testing.T, kind string) {
		h := emptyHost(t, func(m *simgpu.Machine) { m.Platform, m.GPUs = simgpu.Tegra, m.GPUs[:1] })
		h.install(`L=/etc/nvidia-container-runtime/host-files-for-container.d; text /etc/nv_tegra_release '# R36'
			lib $T/nvidia/libnvrm_gpu.so libnvrm_gpu.so; lib $T/nvidia/libcuda.so.1.1 libcuda.so.1 $T/nvidia/libnvrm_gpu.so
			link nvidia/libcuda.so.1.1 $T/libcuda.so; lib $T/gstreamer-1.0/libgstnv.so libgstnv.so
			text /lib/firmware/tegra/gpu.bin firmware; text /usr/include/cudnn.h cudnn
			text $L/devices.csv 'dev, /dev/nvhost-*' 'dev, /dev/nvmap' 'dev, /dev/fb7'
			text $L/drivers.csv "lib, $T/nvidia/lib*.so.1*" "lib, $T/nvidia/libnvrm_gpu.so" "sym, $T/libcuda.so" \
				"lib, $T/gstreamer-1.0/libgstnv.so" 'dir, /lib/firmware/tegra' 'a bad line'
			text $L/cudnn.csv 'lib, /usr/include/cudnn.h'`)
		if kind == "with NVML" {
			h.install(`put /tmp/nvml $T/nvidia/libnvidia-ml.so.1`)
			h.expectInside("utility", "probe", "libnvidia-ml.so.1")
		}
		const cuda = "$T/nvidia/libcuda.so.1.1"
		h.expectInside("compute", "T="+multiarch+`; probe libcuda.so.1 $T/libcuda.so $T/gstreamer-1.0/libgstnv.so
			cat /lib/firmware/tegra/gpu.bin; test ! -e /usr/include/cudnn.h; `+listNodes,
			cuda, cuda, "$T/gstreamer-1.0/libgstnv.so firmware nvhost-ctrl-gpu nvhost-gpu nvmap")
		h.expect("all lists", h.bundle("compute", "NVIDIA_REQUIRE_JETPACK=csv-mounts=all").Sh(shim, "cat /usr/include/cudnn.h"), "cudnn")
	})
}

func TestDriverContainerGivesItsOwnNodes(t *testing.T) {
	t.Parallel()
	h := emptyHost(t, nil)
	h.install(`R=/run/nvidia/driver; mkdir -p $R; mount -t tmpfs -o mode=755 driver $R; core $R/usr/lib64
		mkdir $R/dev; cp -a /dev/nvidiactl /dev/nvidia2 $R/dev; mv /dev/nvidia-uvm* $R/dev`)
	h.WriteConfig("[driver]\nload-modules = false\n")
	h.expectInside("compute", listNodes, computeNodes)
}

func TestUnsetRootOfAnotherUserIsNotTrusted(t *testing.T) {
	t.Parallel()
	h := emptyHost(t, nil)
	h.install(`core /home/kubernetes/bin/nvidia/lib64; chown ` + simhost.User + ` /home/kubernetes`)
	for _, via := range doors {
		h.expectRefusal(h.bundle("compute"), via, "no libnvidia-ml library")
	}
	h.expect("NVML runs", h.ReadFile(simgpu.InitLog))
}

func TestUpgradeBetweenStarts(t *testing.T) {
	t.Parallel()
	simtest.Each(t, doors, func(t *testing.T, via simhost.Via) {
		h := emptyHost(t, nil)
		const script = "probe libcuda.so.1 libnvidia-ml.so.1"
		h.install(`core $T`)
		old := h.bundle("compute")
		h.expect("before", old.Sh(via, script), "$T/libcuda.so.$V libnvidia-ml.so.$V")

		h.install(`core $T ` + newer + `; ldconfig -n $T`)
		h.expect("both versions on disk", old.Sh(via, script), "$T/libcuda.so.$V libnvidia-ml.so.$V")

		h.install(`rm $T/lib*.so.$V`)
		h.expectRefusal(old, via, "mismatch", h.version, newer, "reboot")
		h.expectRefusal(h.bundle("compute", "GPUHOOK_OPTIONAL=1"), via, "mismatch")

		m := simtest.DefaultMachine(t)
		m.DriverVersion, h.version = newer, newer
		h.SetMachine(m)
		h.expect("restart", old.Sh(via, script), "$T/libcuda.so.$V libnvidia-ml.so.$V")
		h.expect("new container", h.bundle("compute").Sh(via, script), "$T/libcuda.so.$V libnvidia-ml.so.$V")
	})
}
