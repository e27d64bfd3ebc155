package driver

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/nvml"
)

// ProcMask returns what a container should see in /proc/driver/nvidia: its own
// GPUs and MIG instances, and parameters that keep the driver's libraries from
// making nodes. It returns nothing on a host without that directory.
func ProcMask(r NodeRequest) ([]model.ProcFile, error) { return procMask(procDriver, r) }

func procMask(dir string, r NodeRequest) ([]model.ProcFile, error) {
	var files []model.ProcFile
	for _, name := range []string{"params", "version", "registry"} {
		text, err := os.ReadFile(path.Join(dir, name))
		// Some kernels let only root read the registry.
		if errors.Is(err, fs.ErrNotExist) || name == "registry" && errors.Is(err, fs.ErrPermission) {
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("mask %s: %w", dir, err)
		}
		if name == "params" {
			text = []byte(strings.Replace("\n"+string(text), "\nModifyDeviceFiles: 1", "\nModifyDeviceFiles: 0", 1)[1:])
		}
		files = append(files, model.ProcFile{Path: name, Content: text})
	}

	var bound []string
	for _, gpu := range r.GPUs {
		if gpu.PCIAddress != "" {
			bound = append(bound, "gpus/"+gpu.PCIAddress)
		}
		if r.MIGConfig {
			// Instances that the container creates have to appear.
			bound = append(bound, fmt.Sprintf("capabilities/gpu%d/mig", gpu.Minor))
		}
	}
	for _, c := range migCapabilities(r) {
		if !r.MIGConfig || !strings.HasPrefix(c.key, "gpu") {
			bound = append(bound, c.file)
		}
	}
	for _, name := range bound {
		source := path.Join(dir, name)
		if _, err := os.Stat(source); err == nil && !slices.ContainsFunc(files, func(f model.ProcFile) bool { return f.Path == name }) {
			files = append(files, model.ProcFile{Path: name, Source: source})
		}
	}
	return files, nil
}

// A migCapability is a right that the driver hands out as a device node.
type migCapability struct {
	// key is its name in mig-minors, and file its path in /proc/driver/nvidia.
	key, file, reason string
}

func migCapabilities(r NodeRequest) []migCapability {
	var all []migCapability
	for _, gpu := range r.GPUs {
		for _, mig := range gpu.MIG {
			all = append(all, instanceCapabilities(gpu, mig)...)
		}
	}
	if r.MIGConfig {
		all = append(all, migCapability{"config", "capabilities/mig/config", "MIG configuration"})
	}
	if r.MIGMonitor {
		all = append(all, migCapability{"monitor", "capabilities/mig/monitor", "MIG monitoring"})
	}
	return all
}

// instanceCapabilities names the GPU by its minor, as the driver does.
func instanceCapabilities(gpu nvml.GPU, mig nvml.MIGDevice) []migCapability {
	var pair []migCapability
	gi := fmt.Sprintf("gi%d", mig.GPUInstance)
	for _, instance := range []string{gi, fmt.Sprintf("%s/ci%d", gi, mig.ComputeInstance)} {
		pair = append(pair, migCapability{
			key:    fmt.Sprintf("gpu%d/%s/access", gpu.Minor, instance),
			file:   fmt.Sprintf("capabilities/gpu%d/mig/%s/access", gpu.Minor, instance),
			reason: fmt.Sprintf("MIG instance %s of GPU %d", instance, gpu.Index),
		})
	}
	return pair
}

// number returns the value of a line such as "DeviceFileMode: 438" in params,
// or "gpu0/gi1/access 12" in mig-minors.
func number(text, key string) (uint32, bool) {
	for line := range strings.Lines(text) {
		if rest, ok := strings.CutPrefix(line, key); ok && strings.IndexAny(rest, ": \t") == 0 {
			n, err := strconv.ParseUint(strings.TrimSpace(rest[1:]), 10, 32)
			return uint32(n), err == nil
		}
	}
	return 0, false
}

// parseMajors reads the character devices of /proc/devices.
func parseMajors(text string) map[string]uint32 {
	majors := map[string]uint32{}
	text, _, _ = strings.Cut(text, "Block devices:")
	for line := range strings.Lines(text) {
		major, name, _ := strings.Cut(strings.TrimSpace(line), " ")
		if n, err := strconv.ParseUint(major, 10, 12); err == nil && name != "" {
			majors[name] = uint32(n)
		}
	}
	return majors
}
