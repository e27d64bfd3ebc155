package simgpu

import (
	"cmp"
	_ "embed"
	"fmt"
	"os/exec"
	"strings"
)

var (
	//go:embed library/nvml.c
	coreSource string
	//go:embed library/devices.c
	deviceSource string
)

// A container has its own /proc, so there the library finds no driver, unless the
// test copies Description to ImageDescription in the image. It then lists the
// GPUs whose nodes the container has and may open.
const (
	Description      = "/proc/driver/simgpu/machine"
	ImageDescription = "/etc/simgpu"
)

// BuildNVML compiles the simulated libnvidia-ml.so.1 with gcc. The library reads
// Description at each nvmlInit, so one build serves all machines. flags go to
// gcc: -DnvmlX=other, for one, makes a library that lacks nvmlX.
//
// Like the real one it fails if it may not open /dev/nvidiactl, and leaves out
// and renumbers the GPUs whose nodes the device cgroup denies it.
func BuildNVML(out string, flags ...string) error {
	args := []string{"-shared", "-fPIC", "-Wall", "-Werror", "-Wl,-soname,libnvidia-ml.so.1", "-o", out, "-xc", "-", "-ldl"}
	gcc := exec.Command("gcc", append(args, flags...)...)
	gcc.Stdin = strings.NewReader(coreSource + deviceSource)
	if output, err := gcc.CombinedOutput(); err != nil {
		return fmt.Errorf("compile the simulated NVML: %w\n%s", err, output)
	}
	return nil
}

// description is what load in library/nvml.c reads.
func (m Machine) description() string {
	var b strings.Builder
	fmt.Fprintln(&b, "machine", cmp.Or(m.DriverVersion, "0"), cmp.Or(m.CUDAVersion, "0.0"), bit(m.Platform == PCI),
		bit(!m.ModuleUnloaded), m.InitDelay.Milliseconds(), bit(m.InitCrash), m.InitError)
	for _, g := range m.GPUs {
		if g.Fault.Unlisted {
			continue
		}
		fmt.Fprintln(&b, "gpu", g.Minor, g.UUID, cmp.Or(g.PCIAddress, "0:0:0.0"), g.Brand, cmp.Or(g.ComputeCapability, "0.0"),
			g.MemoryBytes, bit(g.Persistence), bit(g.MIGEnabled || len(g.MIG) > 0),
			g.Fault.Code, bit(g.Fault.Hang), bit(g.Fault.Crash), g.Name)
		for _, d := range g.MIG {
			fmt.Fprintln(&b, "mig", cmp.Or(d.UUID, "-"), d.GPUInstance, d.ComputeInstance)
		}
	}
	return b.String()
}
