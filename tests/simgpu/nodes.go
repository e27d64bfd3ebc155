package simgpu

import (
	"fmt"
	"slices"
)

// The majors. Those that a real kernel assigns at run time are from the range kept
// for local use, where the machine that runs the tests has no driver to open.
const (
	NvidiaMajor   = 195
	UVMMajor      = 120
	CapsMajor     = 121
	IMEXMajor     = 122
	NVSwitchMajor = 123
	GDSMajor      = 124
	GDRCopyMajor  = 125
	DRIMajor      = 226
	verbsMajor    = 231
	// On real hosts these are misc devices, whose minors may be taken here.
	otherMajor = 126
)

// Node is a character device.
type Node struct {
	Path         string
	Major, Minor int
}

// The driver numbers MIG capabilities in a fixed table: config and monitor, then
// for each GPU minor 15 GPU instances, each followed by its 8 compute instances.
const (
	configMinor, monitorMinor = 1, 2
	gpuInstances              = 15
	computeInstances          = 8
)

// GPUInstanceMinor is the minor of the capability node of a GPU instance.
func GPUInstanceMinor(gpuMinor, gi int) int {
	return monitorMinor + 1 + (gpuMinor*gpuInstances+gi)*(1+computeInstances)
}

// ComputeInstanceMinor is the minor of the capability node of a compute instance.
func ComputeInstanceMinor(gpuMinor, gi, ci int) int {
	return GPUInstanceMinor(gpuMinor, gi) + 1 + ci
}

// Nodes lists the device nodes that the machine has.
func (m Machine) Nodes() []Node {
	switch {
	case m.ModuleUnloaded:
		return nil
	case m.Platform == WSL:
		return []Node{{"/dev/dxg", otherMajor, 0}}
	case m.Platform == Tegra:
		return []Node{{"/dev/nvhost-ctrl-gpu", otherMajor, 1}, {"/dev/nvhost-gpu", otherMajor, 2}, {"/dev/nvmap", otherMajor, 3}}
	}
	var nodes []Node
	add := func(present bool, major, minor int, format string, args ...any) {
		// Compute instances share their GPU instance's node.
		if n := (Node{fmt.Sprintf(format, args...), major, minor}); present && !slices.Contains(nodes, n) {
			nodes = append(nodes, n)
		}
	}
	capability := func(minor int) { add(true, CapsMajor, minor, "/dev/nvidia-caps/nvidia-cap%d", minor) }

	add(true, NvidiaMajor, 255, "/dev/nvidiactl")
	add(m.Modeset, NvidiaMajor, 254, "/dev/nvidia-modeset")
	add(!m.UVMUnloaded, UVMMajor, 0, "/dev/nvidia-uvm")
	add(!m.UVMUnloaded, UVMMajor, 1, "/dev/nvidia-uvm-tools")
	capability(configMinor)
	capability(monitorMinor)
	for i, g := range m.GPUs {
		add(true, NvidiaMajor, g.Minor, "/dev/nvidia%d", g.Minor)
		add(m.DRI, DRIMajor, i+1, "/dev/dri/card%d", i+1)
		add(m.DRI, DRIMajor, 128+i, "/dev/dri/renderD%d", 128+i)
		for _, d := range g.instances() {
			capability(GPUInstanceMinor(g.Minor, d.GPUInstance))
			capability(ComputeInstanceMinor(g.Minor, d.GPUInstance, d.ComputeInstance))
		}
	}
	for i := range m.IMEXChannels {
		add(true, IMEXMajor, i, "/dev/nvidia-caps-imex-channels/channel%d", i)
	}
	add(m.NVSwitches > 0, NVSwitchMajor, 255, "/dev/nvidia-nvswitchctl")
	for i := range m.NVSwitches {
		add(true, NVSwitchMajor, i, "/dev/nvidia-nvswitch%d", i)
	}
	for i := range 2 {
		add(m.GDS, GDSMajor, i, "/dev/nvidia-fs%d", i)
		add(m.MOFED, verbsMajor, 192+i, "/dev/infiniband/uverbs%d", i)
	}
	add(m.MOFED, otherMajor, 58, "/dev/infiniband/rdma_cm")
	add(m.GDRCopy, GDRCopyMajor, 0, "/dev/gdrdrv")
	return nodes
}

// Links maps the symbolic links that udev would make to their targets.
func (m Machine) Links() map[string]string {
	links := map[string]string{}
	if m.DRI && m.hasProcfs() {
		for i, g := range m.GPUs {
			links["/dev/dri/by-path/pci-"+g.PCIAddress+"-card"] = fmt.Sprint("../card", i+1)
			links["/dev/dri/by-path/pci-"+g.PCIAddress+"-render"] = fmt.Sprint("../renderD", 128+i)
		}
	}
	return links
}
