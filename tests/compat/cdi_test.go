package compat

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gpuhook/gpuhook/tests/simgpu"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

const (
	gpu       = "nvidia.com/gpu="
	refreshed = "/var/run/cdi/gpuhook.json"
)

func TestGeneratedSpec(t *testing.T) {
	t.Parallel()
	h := newHost(t, simhost.Options{}, func(m *simgpu.Machine) { m.GPUs = m.GPUs[:1] })
	device := func(name, grant, checked string) string {
		return fmt.Sprintf(`{"name":%q,"containerEdits":{"deviceNodes":[{"path":"/dev/nvidia2"}],"hooks":[{"hookName":"createRuntime",`+
			`"path":"/usr/local/bin/gpuhook-prestart","args":["gpuhook-prestart","createRuntime","--grant=%s"],"env":["LC_ALL=C","GOMAXPROCS=1","GPUHOOK_CDI_NODES=%s"]}]}}`,
			name, grant, checked)
	}
	uuid := h.machine.GPUs[0].UUID
	want := `{"cdiVersion":"0.5.0","kind":"nvidia.com/gpu","devices":[` +
		device("0", uuid, "/dev/nvidia2") + "," + device(uuid, uuid, "/dev/nvidia2") + "," + device("all", "all", "") +
		`],"containerEdits":{"env":["NVIDIA_VISIBLE_DEVICES=void"],"deviceNodes":[{"path":"/dev/nvidiactl"}]}}`
	h.equal("JSON", h.Sh(`gpuhook cdi generate --format json | tr -d ' \n'`), want)

	h.Sh("umask 077; nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml --device-name-strategy=index --mode=auto")
	h.equal("files", h.Sh("cd /etc/cdi; stat -c '%n %a' . $(ls -A); head -1 nvidia.yaml"), ". 755\nnvidia.yaml 644\ncdiVersion: 0.5.0")
	h.equal("list", h.Sh("nvidia-ctk cdi list 2>&1"), gpu+"0\n"+gpu+uuid+"\n"+gpu+"all")
	h.equal("a container", h.inject(h.bundle(), gpu+uuid).Sh(runc, usableGPUs), "nvidia2")

	h.fails(h.run("gpuhook cdi generate --format xml"), "json or yaml")
	h.fails(h.run("gpuhook cdi generate --format json --output /etc/cdi/nvidia.yaml"), "does not fit")
	h.fails(h.run("gpuhook cdi generate --output /dev/null"), "not a regular file")
	h.contains(h.run("gpuhook cdi generate --output /etc/cdi/second.json").Stderr, "/etc/cdi/nvidia.yaml also defines")
}

func TestDevicesThroughOurSpec(t *testing.T) {
	t.Parallel()
	h := newHost(t, simhost.Options{}, func(m *simgpu.Machine) { m.GPUs[1] = m.GPUs[1].WithMIG(2) })
	h.Sh("gpuhook cdi refresh")
	const show = usableGPUs + capabilities + "ls /dev/nvidia-caps 2>/dev/null | wc -l; ls /dev/nvidia-uvm"
	simtest.Each(t, []simhost.Via{runc, crun, viaShim, viaHook}, func(t *testing.T, via simhost.Via) {
		h := h.with(t)
		for _, c := range []struct{ names, nodes, migNodes string }{
			{"0", "nvidia2", "0"},
			{"0 " + h.machine.GPUs[2].UUID, "nvidia0 nvidia2", "0"},
			{"1:1", "nvidia3", "2"},
			{h.machine.GPUs[1].MIG[0].UUID, "nvidia3", "2"},
			{"all", "nvidia0 nvidia2 nvidia3", "4"},
		} {
			// The image's variable never widens the request.
			b := h.inject(h.bundle("NVIDIA_VISIBLE_DEVICES=all"), strings.Fields(gpu+strings.ReplaceAll(c.names, " ", " "+gpu))...)
			h.equal(c.names, b.Sh(via, show), c.nodes+"\ncompute utility\n"+c.migNodes+"\n/dev/nvidia-uvm")
		}
	})
}

func TestOurSpecLeavesNoResidueAndOutlivesAnUpgrade(t *testing.T) {
	t.Parallel()
	const newer = "550.54.14"
	h := newHost(t, simhost.Options{}, nil)
	h.Sh("gpuhook cdi refresh")
	old := h.machine.DriverVersion
	b := h.inject(h.bundle(), gpu+"0")
	h.equal("before", b.Sh(runc, loaded("libcuda.so.1")), "/.gpuhook/lib64/libcuda.so."+old)
	h.equal("files in the layer", h.Sh("cd "+b.Layer+"; find . -type f ! -path '*/nvtx3/*' | sort"), "./etc/ld.so.cache\n./etc/ld.so.conf.d/0-gpuhook.conf")
	h.equal("more than links with the driver's version", h.Sh("cd "+b.Layer+"; find . ! -type l -name '*"+old+"*'"), "")

	h.Sh(fmt.Sprintf(`cd %s; for name in libcuda libnvidia-ml; do mv $name.so.%s $name.so.%s; ln -sf $name.so.%[3]s $name.so.1; done`, simhost.DriverDir, old, newer))
	h.machine.DriverVersion = newer
	h.SetMachine(h.machine)
	for name, b := range map[string]*simtest.Bundle{"restarted": b, "new": h.inject(h.bundle(), gpu+"0")} {
		h.equal(name, b.Sh(crun, loaded("libcuda.so.1")+usableGPUs), "/.gpuhook/lib64/libcuda.so."+newer+"\nnvidia2")
	}
	h.equal("left of the old driver", h.Sh("cd "+b.Layer+"; find . -name '*"+old+"*'"), "")
	h.equal("warnings", h.run("gpuhook cdi list").Stderr, "")
}

func TestSpecWhoseMinorsMovedIsRefused(t *testing.T) {
	t.Parallel()
	h := newHost(t, simhost.Options{}, nil)
	h.Sh("gpuhook cdi refresh")
	gpus := h.machine.GPUs
	gpus[0].Minor, gpus[1].Minor = gpus[1].Minor, gpus[0].Minor
	h.SetMachine(h.machine)
	h.Sh("rm -rf /run/gpuhook") // as a reboot does
	for _, via := range []simhost.Via{runc, crun, viaShim} {
		h.fails(h.inject(h.bundle(), gpu+"0").Run(via, "echo", "started"), "is stale", "/dev/nvidia2", "gpuhook cdi refresh")
	}
	h.equal("a GPU that stayed", h.inject(h.bundle(), gpu+"2").Sh(runc, usableGPUs), "nvidia0")
	h.contains(h.run("gpuhook cdi list").Stderr, refreshed+" is stale: the device 0 now has another node")
	h.Sh("gpuhook cdi refresh")
	h.equal("refreshed", h.inject(h.bundle(), gpu+"0").Sh(runc, usableGPUs), "nvidia3")
}

func TestFailedGPUCostsOnlyItself(t *testing.T) {
	t.Parallel()
	h := newHost(t, simhost.Options{}, func(m *simgpu.Machine) { m.GPUs[1].Fault.Code = simgpu.GPULost })
	r := h.run("gpuhook cdi refresh")
	simtest.Check(t, r.Err())
	h.contains(r.Stderr, "GPU 1 (", "is left out")
	h.equal("names", h.Sh("gpuhook cdi list | grep -v GPU-"), gpu+"0\n"+gpu+"2\n"+gpu+"all")
	h.equal("GPU 2", h.inject(h.bundle(), gpu+"2").Sh(runc, usableGPUs), "nvidia0")
	h.fails(h.inject(h.bundle(), gpu+"all").Run(runc, "true"), "has failed")
	h.WriteConfig(`devices.failed = "skip"`)
	h.equal("all", h.inject(h.bundle(), gpu+"all").Sh(runc, usableGPUs), "nvidia0 nvidia2")
}

func TestRefresh(t *testing.T) {
	t.Parallel()
	h := newHost(t, simhost.Options{}, nil)
	const refresh = "gpuhook cdi refresh; ls -A /var/run/cdi"
	other := func(kind, edits string) string {
		return "cdiVersion: 0.5.0\nkind: " + kind + "\ndevices: [{name: '0', containerEdits: {" + edits + "}}]\n"
	}
	h.WriteFile("/etc/cdi/plugin.yaml", other("k8s.device-plugin.nvidia.com/gpu", "env: [A=b]"), 0o644)
	h.Sh("rm /dev/nvidia2") // as after a boot
	h.equal("beside another kind", h.Sh(refresh+"; ls /dev/nvidia2"), "Wrote "+refreshed+", with 7 names of devices.\ngpuhook.json\n/dev/nvidia2")

	for _, c := range []struct{ text, warning string }{
		{other("nvidia.com/gpu", "env: [A=b]"), refreshed + " hides devices of /etc/cdi/nvidia.yaml"},
		{other("nvidia.com/gpu", "mounts: [{hostPath: /lib/libcuda.so.470.1, containerPath: /x}]"), "nvidia.yaml is stale: it names /lib/libcuda.so.470.1"},
		{other("nvidia.com/gpu", "deviceNodes: [{path: /dev/nvidia-uvm, major: 510}]"), "the numbers 510:0, which are now 120:0"},
		{other("nvidia.com/gpu", "env: [A=b"), "/etc/cdi/nvidia.yaml"},
	} {
		h.Sh("rm -f /etc/cdi/nvidia.yaml; gpuhook cdi refresh")
		h.WriteFile("/etc/cdi/nvidia.yaml", c.text, 0o644)
		h.contains(h.run("gpuhook cdi list").Stderr, c.warning)
		h.equal("beside another spec", h.Sh(refresh), "Removed "+refreshed+": /etc/cdi/nvidia.yaml already defines nvidia.com/gpu. "+
			"To use gpuhook's spec, remove that file and run this again.")
	}

	h.Sh("rm /etc/cdi/nvidia.yaml; gpuhook cdi refresh")
	h.machine.InitError = simgpu.Unknown
	h.SetMachine(h.machine)
	h.fails(h.run("gpuhook cdi refresh"), "NVML")

	bare := newHost(t, simhost.Options{Driver: simhost.NoDriver}, nil)
	bare.contains(bare.Sh("gpuhook cdi refresh; test ! -e "+refreshed), "Wrote no spec", "no NVIDIA driver")
	bare.fails(bare.run("gpuhook cdi generate"), "no NVIDIA driver")
}
