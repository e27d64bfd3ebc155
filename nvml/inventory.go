// Package nvml lists a host's NVIDIA GPUs. It asks NVML through the program
// gpuhook-nvml, because the library can take seconds, hang or abort. The
// package itself needs no cgo, and writes only to the discovery cache that
// Probe.Recall is given.
package nvml

// Inventory is what NVML knows of a host. A driver with no GPU has no GPUs.
type Inventory struct {
	DriverVersion string `json:"driverVersion"`
	// CUDAVersion is the driver's CUDA level, such as "12.2"; empty if unknown.
	CUDAVersion string `json:"cudaVersion"`
	// GPUs is in index order and includes those that failed.
	GPUs []GPU `json:"gpus"`
}

// GPU is one physical device. If Error is set, only Index is sure to be known.
type GPU struct {
	// Index is the number that nvidia-smi shows on the host when all is well.
	Index int `json:"index"`
	// Minor is the N of /dev/nvidiaN; -1 if unknown or there is none (WSL, Tegra).
	Minor int    `json:"minor"`
	UUID  string `json:"uuid"`
	Name  string `json:"name"`
	// PCIAddress is spelled as in sysfs, such as "0000:3b:00.0"; empty if none.
	PCIAddress string `json:"pciAddress"`
	// Brand is an nvmlBrandType_t.
	Brand int `json:"brand"`
	// ComputeCapability is major.minor, such as "8.0".
	ComputeCapability string      `json:"computeCapability"`
	MemoryBytes       uint64      `json:"memoryBytes"`
	Persistence       bool        `json:"persistence"`
	MIGEnabled        bool        `json:"migEnabled"`
	MIG               []MIGDevice `json:"mig,omitempty"`
	// Error, if set, says why the GPU cannot be used and what to do.
	Error string `json:"error,omitempty"`
	// Fault classifies Error, where a caller can act on its cause.
	// It is exported for gpuhook's own commands.
	Fault Fault `json:"-"`
}

// Fault is the cause of a GPU's Error. It is exported for gpuhook's own commands.
type Fault string

// The causes that are told apart. Any other is the empty Fault.
const (
	// FaultPermission means that the node's mode or the device cgroup keeps this user out.
	FaultPermission Fault = "permission"
	// FaultNeedsReset means that the GPU is lost, hangs or crashes NVML.
	FaultNeedsReset Fault = "needsReset"
)

// MIGDevice is one compute instance of a partitioned GPU.
type MIGDevice struct {
	// Index is NVML's slot on the parent GPU. Slots may be empty.
	Index           int    `json:"index"`
	UUID            string `json:"uuid"`
	Name            string `json:"name"`
	GPUInstance     int    `json:"gpuInstance"`
	ComputeInstance int    `json:"computeInstance"`
}

// BrandName spells Brand as NVIDIA_REQUIRE_CUDA does in CUDA images.
func (g GPU) BrandName() string {
	names := [...]string{
		"unknown", "quadro", "tesla", "nvs", "grid", "geforce", "titan", "vapps", "vpc", "vcs", "vws",
		"cloudgaming", "quadrortx", "nvidiartx", "nvidia", "geforcertx", "titanrtx",
	}
	if g.Brand < 0 || g.Brand >= len(names) {
		return names[0]
	}
	return names[g.Brand]
}
