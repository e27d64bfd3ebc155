package hosts

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/gpuhook/gpuhook/tests/simgpu"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

func withEveryNode(m *simgpu.Machine) {
	m.DRI, m.Modeset, m.GDS, m.GDRCopy, m.MOFED = true, true, true, true, true
	m.IMEXChannels, m.NVSwitches = 2, 1
}

func TestNodesByCapability(t *testing.T) {
	t.Parallel()
	h := debianHost(t, withEveryNode)
	// Only the kernel's list names the DRM nodes; GPU 0 gets the third pair.
	h.Sh(`rm -rf /dev/dri/by-path; mount -t tmpfs sys /sys/bus
		cd /sys/bus; mkdir -p pci/devices/0000:3b:00.0/drm; cd pci/devices/0000:3b:00.0/drm; mkdir card3 renderD130 controlD66`)
	const dri = "dri/card3 dri/renderD130"
	for capability, want := range map[string]string{
		"utility":  "nvidia2 nvidiactl",
		"compute":  computeNodes,
		"video":    computeNodes,
		"graphics": dri + " nvidia2 nvidiactl",
		"display":  dri + " nvidia-modeset nvidia2 nvidiactl",
	} {
		h.expectInside(capability, listNodes, want)
	}
	const links = "cd /dev/dri/by-path; for link in *; do echo $link $(readlink -f $link); done"
	h.expectInside("graphics", links, "pci-0000:3b:00.0-card /dev/dri/card3 pci-0000:3b:00.0-render /dev/dri/renderD130")

	h.install("umount /sys/bus; link ../renderD129 /dev/dri/by-path/pci-0000:3b:00.0-render")
	h.expectInside("graphics", links, "pci-0000:3b:00.0-render /dev/dri/renderD129")
}

func TestFabricNodes(t *testing.T) {
	t.Parallel()
	h := debianHost(t, withEveryNode)
	h.install("text /etc/cufile.json cufile; text /run/udev/data/b8 udev")
	env := []string{"NVIDIA_NVSWITCH=enabled", "NVIDIA_GDS=enabled", "NVIDIA_GDRCOPY=enabled", "NVIDIA_MOFED=enabled", "NVIDIA_IMEX_CHANNELS=1"}
	for _, via := range doors {
		h.expect(via.String(), h.bundle("utility", env...).Sh(via, listNodes+"cat /etc/cufile.json /run/udev/data/b8"),
			"gdrdrv infiniband/rdma_cm infiniband/uverbs0 infiniband/uverbs1 nvidia-caps-imex-channels/channel1",
			"nvidia-fs0 nvidia-fs1 nvidia-nvswitch0 nvidia-nvswitchctl nvidia2 nvidiactl cufile udev")
		h.expectRefusal(h.bundle("utility", "NVIDIA_IMEX_CHANNELS=5000"), via, "5000", "2048")
	}
}

func TestMIGInstanceGetsOnlyItsNodes(t *testing.T) {
	t.Parallel()
	simtest.Each(t, doors, func(t *testing.T, via simhost.Via) {
		h := debianHost(t, func(m *simgpu.Machine) { m.GPUs[0], m.DRI = m.GPUs[0].WithMIG(2), true })
		h.Sh("rm -r /dev/nvidia-caps")
		gi, ci := simgpu.GPUInstanceMinor(2, 8), simgpu.ComputeInstanceMinor(2, 8, 0)
		instance := fmt.Sprintf("nvidia-caps/nvidia-cap%d nvidia-caps/nvidia-cap%d nvidia2 nvidiactl", gi, ci)
		b := h.bundle("utility,graphics", "NVIDIA_VISIBLE_DEVICES=0:1")
		h.expect("instance", b.Sh(via, listNodes), instance)

		b = h.bundle("utility", "NVIDIA_VISIBLE_DEVICES=1", "NVIDIA_MIG_CONFIG_DEVICES=all", "NVIDIA_MIG_MONITOR_DEVICES=all")
		b.Spec.Process.Capabilities.Bounding = append(b.Spec.Process.Capabilities.Bounding, "CAP_SYS_ADMIN")
		h.expect("config and monitor", b.Sh(via, listNodes), "nvidia-caps/nvidia-cap1 nvidia-caps/nvidia-cap2 nvidia3 nvidiactl")
		h.expect("modes on the host", h.Sh("cd /dev/nvidia-caps; stat -c %a . nvidia-cap1 nvidia-cap2"), "755 400 444")
	})
}

// mockModprobe logs its arguments and environment, and then runs script.
func (h *host) mockModprobe(script string) {
	h.t.Helper()
	h.Sh("rm -f /usr/sbin/modprobe; touch /tmp/modprobe.log")
	h.WriteFile("/usr/sbin/modprobe", "#!/bin/sh -e\necho \"$@\" $LEAK >>/tmp/modprobe.log\n"+script, 0o755)
}

func withoutUVM(m *simgpu.Machine) { m.UVMUnloaded = true }

// loadUVM registers the module's major, as loading it would.
var loadUVM = fmt.Sprintf(`list=$(sed '1a %d nvidia-uvm' /proc/devices); echo "$list" >/proc/devices`, simgpu.UVMMajor)

func TestRootLoadsUVMWhenNeeded(t *testing.T) {
	t.Parallel()
	simtest.Each(t, doors, func(t *testing.T, via simhost.Via) {
		h := debianHost(t, withoutUVM)
		h.mockModprobe("echo no such module >&2; exit 1")
		h.expect("utility", h.bundle("utility").Sh(via, listNodes), "nvidia2 nvidiactl")
		h.expect("calls for utility", h.ReadFile("/tmp/modprobe.log"))
		h.expectRefusal(h.bundle("compute"), via, "modprobe nvidia-uvm", "no such module")

		h.mockModprobe(loadUVM)
		h.Sh(": >/tmp/modprobe.log")
		b := h.bundle("compute", "LEAK=container")
		if via == hook {
			via = simhost.Via{Runtime: via.Runtime}
			b.Spec.Hooks = &specs.Hooks{CreateRuntime: []specs.Hook{{
				Path: simhost.BinDir + "/gpuhook-prestart", Args: []string{"gpuhook-prestart", "createRuntime"}, Env: []string{"LEAK=hook"},
			}}}
		}
		for range 2 {
			h.expect("compute", b.Sh(via, listNodes), computeNodes)
		}
		h.expect("calls for compute", h.ReadFile("/tmp/modprobe.log"), "nvidia-uvm")
		h.expect("the host's nodes", h.Sh("stat -c '%a %Hr:%Lr' /dev/nvidia-uvm*"), fmt.Sprintf("666 %d:0 666 %[1]d:1", simgpu.UVMMajor))
	})
}

func TestRootLoadsTheDriversModule(t *testing.T) {
	t.Parallel()
	simtest.Each(t, doors, func(t *testing.T, via simhost.Via) {
		h := debianHost(t, nil)
		h.Sh("mv /proc/driver/nvidia /proc/driver/unloaded")
		h.mockModprobe("exit 1")
		h.expectRefusal(h.bundle("utility"), via, "not loaded", "modprobe nvidia")
		h.expect("optional", h.bundle("utility", "GPUHOOK_OPTIONAL=1").Sh(via, listNodes))

		h.mockModprobe(`[ $1 = nvidia ] || exit 1; mv /proc/driver/unloaded /proc/driver/nvidia`)
		// A headless host lacks nvidia-modeset, and still serves a request for display.
		h.expect("loaded", h.bundle("display").Sh(via, listNodes+"grep -o 'modprobe nvidia-modeset' "+reportFile),
			"nvidia2 nvidiactl modprobe nvidia-modeset")
	})
}

func TestOthersGetTheCommand(t *testing.T) {
	t.Parallel()
	h := debianHost(t, withoutUVM)
	h.mockModprobe(loadUVM)
	rootless := simhost.BundleOptions{Rootless: true}
	via := simhost.Via{Door: simhost.Shim, Runtime: simhost.Runc}
	h.expect("rootless utility", h.bundleWith(rootless, "utility").Sh(via, listNodes), "nvidia2 nvidiactl")
	h.expectRefusal(h.bundleWith(rootless, "compute"), via, "sudo modprobe nvidia-uvm")
	h.WriteConfig("[driver]\nload-modules = false\n")
	h.expectRefusal(h.bundle("compute"), hook, "sudo modprobe nvidia-uvm")
	h.expect("calls", h.ReadFile("/tmp/modprobe.log"))

	// The command for a stale node is the whole remedy.
	h.Sh("modprobe nvidia-uvm; mknod -m 666 /dev/nvidia-uvm c 1 0")
	message := h.expectRefusal(h.bundleWith(rootless, "compute"), via, "stale", "1:0")
	command := regexp.MustCompile(`run "(sudo [^"]*)"`).FindStringSubmatch(message)
	if command == nil {
		t.Fatalf("no command in %s", message)
	}
	h.Sh(strings.ReplaceAll(command[1], "sudo ", ""))
	h.expect("after the command", h.bundleWith(rootless, "compute").Sh(via, listNodes), "nvidia-uvm nvidia2 nvidiactl")
}

func TestRootReplacesAStaleNode(t *testing.T) {
	t.Parallel()
	h := debianHost(t, nil)
	for _, via := range doors {
		h.Sh("rm /dev/nvidia-uvm; mknod -m 666 /dev/nvidia-uvm c 1 0")
		h.expect(via.String(), h.bundle("compute").Sh(via, "stat -c %t /dev/nvidia-uvm"), fmt.Sprintf("%x", simgpu.UVMMajor))
	}
	// systemd finds a unit's devices by these links.
	h.expect("/dev/char", h.Sh(fmt.Sprintf("cd /dev/char; readlink -e 195:2 195:255 %d:0", simgpu.UVMMajor)),
		"/dev/nvidia2 /dev/nvidiactl /dev/nvidia-uvm")
}

func TestNodesOfTheVideoGroup(t *testing.T) {
	t.Parallel()
	rootless := simhost.BundleOptions{Rootless: true}
	via := simhost.Via{Door: simhost.Shim, Runtime: simhost.Runc}
	simtest.Each(t, []string{"nvidiactl", "nvidia2", "nvidia-uvm"}, func(t *testing.T, node string) {
		h := debianHost(t, nil)
		h.Sh("chown root:video /dev/" + node + "; chmod 660 /dev/" + node)
		h.expectRefusal(h.bundleWith(rootless, "compute"), via, "/dev/"+node, "660", "video")
		h.Sh("chgrp " + simhost.User + " /dev/" + node)
		h.expect("in the group", h.bundleWith(rootless, "compute").Sh(via, listNodes), computeNodes)
	})
}

func TestGroupOnlyNodeServesTheProcess(t *testing.T) {
	t.Parallel()
	h := debianHost(t, withEveryNode)
	h.Sh("chown 0:109 /dev/dri/render*; chmod 660 /dev/dri/render*")
	for _, c := range []struct {
		user specs.User
		want string
	}{
		{specs.User{UID: 1000, GID: 1000}, "1000"},
		{specs.User{UID: 1000, GID: 1000, AdditionalGids: []uint32{109}}, "109"},
		// Root may go on to become a user of the host's group.
		{specs.User{}, "109"},
	} {
		for _, via := range doors {
			b := h.bundle("graphics")
			b.Spec.Process.User = c.user
			h.expect(fmt.Sprint(via, c.user), b.Sh(via, "cd /dev/dri; test -w render*; stat -c %g render*"), c.want)
		}
	}
}
