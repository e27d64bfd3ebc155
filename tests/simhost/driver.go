package simhost

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/tests/assets"
	"github.com/gpuhook/gpuhook/tests/simgpu"
)

// Driver chooses the driver files of a host.
type Driver int

const (
	// SimulatedNVML is Debian's real driver, with simgpu's NVML in place of the real one.
	SimulatedNVML Driver = iota
	// RealNVML is Debian's real driver as it is. Its NVML fails, for lack of a kernel module.
	RealNVML
	// NoDriver is no driver file at all. A test can lay out its own, from
	// AssetDir(assets.Driver) and WriteNVML, and then run ldconfig.
	NoDriver
	// MachineDriver simulates nothing: the host has the machine's own driver and GPUs.
	MachineDriver
)

// DriverDir is where Debian keeps the driver's libraries.
const DriverDir = "/usr/lib/x86_64-linux-gnu/nvidia/current"

// DriverVersion returns the version of Debian's driver files.
func DriverVersion() (string, error) {
	dir, err := assets.Driver.Dir()
	if err != nil {
		return "", err
	}
	file, err := os.Readlink(dir + DriverDir + "/libcuda.so.1")
	return strings.TrimPrefix(file, "libcuda.so."), err
}

// DefaultMachine is simgpu.Default, running the version of Debian's driver files.
func DefaultMachine() (m simgpu.Machine, err error) {
	m = simgpu.Default()
	m.DriverVersion, err = DriverVersion()
	return m, err
}

// SetMachine replaces the GPUs: /proc/driver, /proc/devices, the device nodes and
// what NVML answers. A node that both machines have keeps its inode.
func (h *Host) SetMachine(m simgpu.Machine) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	old := h.machine
	h.machine = m
	return h.Do(func() error {
		errs := []error{m.Write(machineDir)}
		nodes := m.Nodes()
		for _, n := range old.Nodes() {
			if !slices.Contains(nodes, n) {
				errs = append(errs, os.RemoveAll(n.Path))
			}
		}
		for _, n := range nodes {
			if _, err := os.Lstat(n.Path); err != nil {
				errs = append(errs, mknod(n.Path, unix.Mkdev(uint32(n.Major), uint32(n.Minor))))
			}
		}
		for link := range old.Links() {
			errs = append(errs, os.RemoveAll(link))
		}
		for link, target := range m.Links() {
			errs = append(errs, os.MkdirAll(filepath.Dir(link), 0o755), os.Symlink(target, link))
		}
		return errors.Join(errs...)
	})
}

// machineDir holds what is mounted on /proc/driver and /proc/devices.
const machineDir = private + "/machine"

// WriteNVML writes the simulated NVML library to path.
func (h *Host) WriteNVML(path string) error {
	library, err := buildNVML()
	if err != nil {
		return err
	}
	return h.WriteFile(path, string(library), 0o644)
}

var buildNVML = sync.OnceValues(func() ([]byte, error) {
	dir, err := os.MkdirTemp("", "nvml")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	out := filepath.Join(dir, "libnvidia-ml.so.1")
	if err := simgpu.BuildNVML(out); err != nil {
		return nil, err
	}
	return os.ReadFile(out)
})

func (h *Host) installDriver(o Options) error {
	if o.Driver == MachineDriver {
		return nil
	}
	if o.Driver == SimulatedNVML {
		if err := h.WriteNVML(DriverDir + "/libnvidia-ml.so.1"); err != nil { // through the link
			return err
		}
	}
	if err := h.writeLoaderCache(o); err != nil {
		return err
	}
	m := simgpu.Machine{ModuleUnloaded: true}
	var err error
	if o.Machine != nil {
		m = *o.Machine
	} else if o.Driver != NoDriver {
		if m, err = DefaultMachine(); err != nil {
			return err
		}
	}
	if err := h.SetMachine(m); err != nil {
		return err
	}
	return h.Do(func() error {
		return errors.Join(
			mount(machineDir+"/driver", "/proc/driver", "", unix.MS_BIND, ""),
			mount(machineDir+"/devices", "/proc/devices", "", unix.MS_BIND, ""),
		)
	})
}

// loaderCaches holds ldconfig's output for each set of layers, since it takes longer than all else in New.
var loaderCaches sync.Map

func (h *Host) writeLoaderCache(o Options) error {
	const path = "/etc/ld.so.cache"
	key := fmt.Sprint(o.Driver, o.Layers)
	if cache, ok := loaderCaches.Load(key); ok {
		return h.WriteFile(path, cache.(string), 0o644)
	}
	if _, err := h.Sh("ldconfig -X"); err != nil {
		return err
	}
	cache, err := h.ReadFile(path)
	if err == nil {
		loaderCaches.Store(key, cache)
	}
	return err
}

// OpenScript returns a line of shell that opens a device node and prints
// "allowed", "denied" or "missing". A simulated GPU has no driver behind its
// node, so ENXIO shows that the device cgroup let the call through.
func OpenScript(path string) string {
	return fmt.Sprintf(`if [ -c %s ]; then e=$( (true <>%[1]s) 2>&1 || true ); case $e in
	''|*'No such device'*) echo allowed;; *'not permitted'*) echo denied;; *) echo "$e";; esac; else echo missing; fi
`, path)
}
