package simgpu

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// InitLog gains one line, the caller's process id, at each nvmlInit. Under the
// folder given to Write it is driver/simgpu/inits.
const InitLog = "/proc/driver/simgpu/inits"

// Write makes dir/driver, to be shown at /proc/driver, and dir/devices, to be
// shown at /proc/devices. Called again, it changes a live host: both keep their
// inodes, as does each file whose text is the same, and InitLog is kept.
func (m Machine) Write(dir string) error {
	root := filepath.Join(dir, "driver")
	files := m.driverFiles()
	files["simgpu/machine"] = m.description()
	for name, text := range files {
		if err := put(filepath.Join(root, name), text); err != nil {
			return err
		}
	}
	for _, top := range []string{"nvidia", "nvidia-caps"} {
		if err := prune(root, top, files); err != nil {
			return err
		}
	}
	log, err := os.OpenFile(filepath.Join(root, "simgpu/inits"), os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	// Rootless callers count too.
	if err := errors.Join(log.Chmod(0o666), log.Close()); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "devices"), []byte(m.devices()), 0o644)
}

// put makes a file, or a folder if text is empty.
func put(path, text string) error {
	if text == "" {
		return os.MkdirAll(path, 0o755)
	}
	if old, err := os.ReadFile(path); err == nil && string(old) == text {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(path+".new", []byte(text), 0o644); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

// prune removes what is under root/top and neither in files nor above one of them.
func prune(root, top string, files map[string]string) error {
	keep := map[string]bool{}
	for name := range files {
		for ; name != "."; name = filepath.Dir(name) {
			keep[name] = true
		}
	}
	return fs.WalkDir(os.DirFS(root), top, func(name string, _ fs.DirEntry, err error) error {
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return nil
		case err != nil || keep[name]:
			return err
		}
		return os.RemoveAll(filepath.Join(root, name))
	})
}

func (m Machine) hasProcfs() bool { return !m.ModuleUnloaded && m.Platform == PCI }

func (m Machine) driverFiles() map[string]string {
	if !m.hasProcfs() {
		return map[string]string{}
	}
	access := func(minor int, mode fs.FileMode) string {
		return fmt.Sprintf("DeviceFileMinor: %d\nDeviceFileMode: %d\nDeviceFileModify: %d\n", minor, mode, bit(m.ModifyDeviceFiles))
	}
	const registry = "Binary: \"\"\n"
	files := map[string]string{
		"nvidia/version": "NVRM version: NVIDIA UNIX x86_64 Kernel Module  " + m.DriverVersion + "  Sat Jun 14 16:07:02 UTC 2025\n" +
			"GCC version:  gcc version 12.2.0 (Debian 12.2.0-14) \n",
		"nvidia/params": fmt.Sprintf("ResmanDebugLevel: 4294967295\nRmLogonRC: 1\nModifyDeviceFiles: %d\n"+
			"DeviceFileUID: 0\nDeviceFileGID: 0\nDeviceFileMode: 438\nEnableMSI: 1\nRegistryDwords: \"\"\nExcludedGpus: \"\"\n",
			bit(m.ModifyDeviceFiles)),
		"nvidia/registry":                 registry,
		"nvidia/gpus":                     "",
		"nvidia/capabilities/mig/config":  access(configMinor, 0o400),
		"nvidia/capabilities/mig/monitor": access(monitorMinor, 0o444),
		"nvidia-caps/mig-minors":          m.migMinors(),
	}
	for _, g := range m.GPUs {
		files["nvidia/gpus/"+g.PCIAddress+"/registry"] = registry
		files["nvidia/gpus/"+g.PCIAddress+"/information"] = fmt.Sprintf(
			"Model: \t\t %s\nIRQ:   \t\t 142\nGPU UUID: \t %s\nVideo BIOS: \t 92.00.45.00.03\nBus Type: \t PCIe\n"+
				"DMA Size: \t 47 bits\nDMA Mask: \t 0x7fffffffffff\nBus Location: \t %s\nDevice Minor: \t %d\nGPU Excluded:\t No\n",
			g.Name, g.UUID, g.PCIAddress, g.Minor)
		mig := fmt.Sprintf("nvidia/capabilities/gpu%d/mig", g.Minor)
		files[mig] = ""
		for _, d := range g.instances() {
			gi, ci := d.GPUInstance, d.ComputeInstance
			files[fmt.Sprintf("%s/gi%d/access", mig, gi)] = access(GPUInstanceMinor(g.Minor, gi), 0o444)
			files[fmt.Sprintf("%s/gi%d/ci%d/access", mig, gi, ci)] = access(ComputeInstanceMinor(g.Minor, gi, ci), 0o444)
		}
	}
	return files
}

// migMinors lists, as the driver does, every instance that 32 GPUs could have.
func (m Machine) migMinors() string {
	gpus := 32
	for _, g := range m.GPUs {
		gpus = max(gpus, g.Minor+1)
	}
	var b strings.Builder
	fmt.Fprintf(&b, "config %d\nmonitor %d\n", configMinor, monitorMinor)
	for gpu := range gpus {
		for gi := range gpuInstances {
			fmt.Fprintf(&b, "gpu%d/gi%d/access %d\n", gpu, gi, GPUInstanceMinor(gpu, gi))
			for ci := range computeInstances {
				fmt.Fprintf(&b, "gpu%d/gi%d/ci%d/access %d\n", gpu, gi, ci, ComputeInstanceMinor(gpu, gi, ci))
			}
		}
	}
	return b.String()
}

func (m Machine) devices() string {
	var b strings.Builder
	b.WriteString("Character devices:\n  1 mem\n  4 tty\n  5 /dev/tty\n  5 /dev/console\n  5 /dev/ptmx\n 10 misc\n")
	add := func(present bool, major int, name string) {
		if present && m.hasProcfs() {
			fmt.Fprintf(&b, "%3d %s\n", major, name)
		}
	}
	add(!m.UVMUnloaded, UVMMajor, "nvidia-uvm")
	add(true, CapsMajor, "nvidia-caps")
	add(m.IMEXChannels > 0, IMEXMajor, "nvidia-caps-imex-channels")
	add(true, NVSwitchMajor, "nvidia-nvswitch")
	add(m.GDS, GDSMajor, "nvidia-fs")
	add(m.GDRCopy, GDRCopyMajor, "gdrdrv")
	b.WriteString("128 ptm\n136 pts\n")
	add(true, NvidiaMajor, "nvidia-frontend")
	add(m.DRI, DRIMajor, "drm")
	add(m.MOFED, verbsMajor, "infiniband_verbs")
	b.WriteString("\nBlock devices:\n  7 loop\n  8 sd\n259 blkext\n")
	return b.String()
}

func bit(b bool) int {
	if b {
		return 1
	}
	return 0
}
