// Package simgpu describes a machine with NVIDIA GPUs, and makes what programs
// see of one: the files in /proc, the list of device nodes, and an NVML library
// that answers. It mounts nothing and needs no root.
package simgpu

import (
	"fmt"
	"time"
)

// DebianVersion is the driver version in Debian bookworm's non-free.
const DebianVersion = "535.261.03"

// Code is an nvmlReturn_t.
type Code int

// The codes that tests inject.
const (
	NotSupported    Code = 3
	NoPermission    Code = 4
	NotLoaded       Code = 9
	GPULost         Code = 15
	ResetRequired   Code = 16
	OperatingSystem Code = 17
	VersionMismatch Code = 18
	Unknown         Code = 999
)

// Platform is how the GPUs are attached. On WSL and Tegra there is no
// /proc/driver/nvidia, and NVML has no minor numbers and no PCI information.
type Platform int

// The platforms.
const (
	PCI Platform = iota
	WSL
	Tegra
)

// Machine is a host's hardware and kernel. Start from Default or WithGPUs.
type Machine struct {
	// DriverVersion is the module's. If the library's file is named for another
	// version, NVML fails with VersionMismatch, as the real one does.
	DriverVersion string
	CUDAVersion   string // such as "12.2"
	Platform      Platform
	// GPUs is in index order, which on real machines is PCI order.
	GPUs []GPU

	// What nvmlInit does, in this order.
	InitDelay time.Duration
	InitCrash bool
	InitError Code

	ModuleUnloaded bool // no /proc/driver/nvidia, no majors, no nodes
	UVMUnloaded    bool
	// ModifyDeviceFiles is the module parameter. Real hosts have it on; off, it
	// keeps NVIDIA's own programs from making nodes.
	ModifyDeviceFiles bool

	// Optional nodes.
	DRI, Modeset, GDS, GDRCopy, MOFED bool
	IMEXChannels, NVSwitches          int
}

// GPU is one device.
type GPU struct {
	Minor             int
	UUID              string
	PCIAddress        string // such as "0000:3b:00.0"
	Name              string
	Brand             int    // an nvmlBrandType_t
	ComputeCapability string // such as "8.0"
	MemoryBytes       uint64
	Persistence       bool
	MIGEnabled        bool // implied by MIG
	MIG               []MIGDevice
	Fault             Fault
}

// MIGDevice is one compute instance. One with no UUID is an empty slot.
type MIGDevice struct {
	UUID                         string
	GPUInstance, ComputeInstance int
}

// Fault is what happens when NVML is asked for a GPU's handle.
type Fault struct {
	Code        Code
	Hang, Crash bool
	// Unlisted leaves the GPU in /proc and out of NVML's count and numbering, as
	// when it failed to start.
	Unlisted bool
}

// Default has three GPUs, whose minors 2, 3 and 0 differ from their indexes.
func Default() Machine { return WithGPUs(3) }

// WithGPUs has n GPUs, up to 190. Their minors are 2, 3, 0, 1, 6, 7, 4, 5 and so on.
func WithGPUs(n int) Machine {
	m := Machine{DriverVersion: DebianVersion, CUDAVersion: "12.2"}
	for i := range n {
		m.GPUs = append(m.GPUs, GPU{
			Minor:             i ^ 2,
			UUID:              fmt.Sprintf("GPU-%08x-5e1f-4c0d-9a7b-%012x", 0xa1b2c300+i, i),
			PCIAddress:        fmt.Sprintf("0000:%02x:00.0", 0x3b+i),
			Name:              "NVIDIA A100-SXM4-40GB",
			Brand:             14,
			ComputeCapability: "8.0",
			MemoryBytes:       40 << 30,
		})
	}
	return m
}

// WithMIG returns g split into n instances, up to 7. Their GPU instance ids
// start at 7, as those of an A100's smallest profile do.
func (g GPU) WithMIG(n int) GPU {
	g.MIGEnabled, g.MIG = true, nil
	for i := range n {
		g.MIG = append(g.MIG, MIGDevice{
			UUID:        fmt.Sprintf("MIG-%08x-7d2e-5b3c-8f6a-%012x", 0xd4e5f600+g.Minor, i),
			GPUInstance: 7 + i,
		})
	}
	return g
}

// instances returns the MIG devices that exist.
func (g GPU) instances() []MIGDevice {
	var found []MIGDevice
	for _, d := range g.MIG {
		if d.UUID != "" {
			found = append(found, d)
		}
	}
	return found
}
