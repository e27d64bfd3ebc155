package host

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gpuhook/gpuhook/hook/internal/driver"
	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/nvml"
)

// Survey is the state of the host's driver.
type Survey struct {
	// Platform is linux, wsl or tegra.
	Platform string
	// Version is that of the running module, and so of the libraries. WSL has none.
	Version string
	// Root is the directory that the driver was found under.
	Root string
	// Missing names the parts that a container with the default capabilities would be warned of,
	// and the libraries of another driver version for which other capabilities would be refused.
	Missing []string

	// Inventory is NVML's answer. It is nil if InventoryError is set.
	Inventory      *nvml.Inventory
	InventoryError error
	// Nodes are those that CUDA needs for the GPUs that work, less MIG's. The error
	// for one that is missing or stale ends in the command that would make it.
	Nodes      []model.Node
	NodesError error
}

// Survey finds the driver as a start would, and asks NVML afresh. It changes nothing.
func (h *Host) Survey() (*Survey, error) {
	search := h.Search(true)
	search.MayChange = false
	d, err := search.Find()
	if err == nil {
		err = d.CheckVersions(slices.Concat(h.Settings.Request.DefaultCapabilities, []string{"compute"}))
	}
	if err != nil {
		return nil, err
	}
	s := &Survey{Platform: d.Platform, Version: d.Version, Root: d.Root}
	_, skipped := d.Select(h.Settings.Request.DefaultCapabilities)
	for _, part := range skipped {
		if part.Warn {
			s.Missing = append(s.Missing, part.Name+": "+part.Reason)
		}
	}
	for _, m := range d.Mismatches {
		asked := strings.Join(m.Capabilities, " or ")
		if m.Is32 {
			asked = "compat32 with " + asked
		}
		s.Missing = append(s.Missing, fmt.Sprintf("%s, and those that ask for %s are refused: the host has version %s, but the running driver is %s",
			m.Library(), asked, m.Version, d.Version))
	}
	// Even without NVML, the control nodes can be checked.
	request := driver.NodeRequest{Capabilities: []string{"compute"}}
	if s.Inventory, s.InventoryError = h.askNVML(d, nvml.Probe.Run); s.InventoryError == nil {
		for _, gpu := range s.Inventory.GPUs {
			if gpu.Error == "" {
				gpu.MIG = nil
				request.GPUs = append(request.GPUs, gpu)
			}
		}
	}
	devices, err := search.Nodes(d, request)
	s.Nodes, s.NodesError = devices.Nodes, err
	return s, nil
}
