package hook

import (
	"errors"

	"github.com/gpuhook/gpuhook/hook/internal/driver"
	"github.com/gpuhook/gpuhook/nvml"
)

// Installation is the driver on the host's disk.
type Installation struct {
	// Platform is linux, wsl or tegra.
	Platform string
	// Version is that of the running module, and so of the libraries. WSL has none.
	Version string
	// Root is the folder that it was found under.
	Root string
	// Missing names the parts that a container with the default capabilities would be warned of.
	Missing []string
	// Mismatch comes with an error, and means that no library is of the module's version.
	Mismatch bool
}

// Installation finds the driver as a start would, but changes nothing and does not ask NVML.
func (h *Host) Installation() (Installation, error) {
	d, err := h.driverHost(true).Find()
	if err != nil {
		return Installation{Mismatch: errors.Is(err, driver.ErrMismatch)}, err
	}
	found := Installation{Platform: d.Platform, Version: d.Version, Root: d.Root}
	_, skipped := d.Select(h.Settings.Request.DefaultCapabilities)
	for _, s := range skipped {
		if s.Warn {
			found.Missing = append(found.Missing, s.Name+": "+s.Reason)
		}
	}
	return found, nil
}

// Nodes returns the nodes that CUDA needs for the GPUs. It makes none: the error
// for one that is missing or stale ends in the command that would.
func (h *Host) Nodes(gpus []nvml.GPU) ([]Node, error) {
	host := h.driverHost(true)
	d, err := host.Find()
	if err != nil {
		return nil, err
	}
	nodes, _, err := host.Nodes(d, driver.NodeRequest{Capabilities: []string{"compute"}, GPUs: gpus, DryRun: true})
	return nodes, err
}

// Headers returns the host's nvtx3 folder, and why containers get that one.
func (h *Host) Headers() (dir, reason string, err error) { return h.findHeaders() }
