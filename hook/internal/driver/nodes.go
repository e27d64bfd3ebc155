package driver

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/internal/advice"
	"github.com/gpuhook/gpuhook/nvml"
)

// NodeRequest is what a container was granted.
type NodeRequest struct {
	Capabilities []string
	// GPUs holds the whole GPUs, and the parents of MIG devices with only the
	// granted instances left in their MIG field.
	GPUs                          []nvml.GPU
	MIGConfig, MIGMonitor         bool
	IMEXChannels                  []int
	NVSwitch, GDS, GDRCopy, MOFED bool
}

const (
	controlNode = "/dev/nvidiactl"
	// nvidiaMajor is the one major that is fixed. Minors 254 and 255 are the
	// modeset and control nodes; those below are GPUs.
	nvidiaMajor  = 195
	modesetMinor = 254
	controlMinor = 255
)

// A nodeSet gathers one request's nodes.
type nodeSet struct {
	host    Host
	root    string // the driver's
	devRoot string
	majors  map[string]uint32
	model.Devices
}

// Nodes returns the device nodes of a request. Without MayChange, a missing module
// or node is an error that has the command to run. No node is made or opened.
func (h Host) Nodes(d *Driver, r NodeRequest) (model.Devices, error) {
	s := &nodeSet{host: h, root: d.Root, devRoot: h.devRoot(d.Root), Devices: model.Devices{Missing: map[string]model.MissingNode{}}}
	r.Capabilities = implied(r.Capabilities)
	switch d.Platform {
	case model.WSL:
		if err := s.addExisting(dxgNode, "the GPUs of Windows"); err != nil {
			return model.Devices{}, err
		}
	case model.Tegra:
		for _, dev := range d.devices {
			if !dev.Extra || slices.Contains(r.Capabilities, AllLists) {
				s.addMatches(dev.Pattern, "", "in Jetson's lists")
			}
		}
		if len(s.Nodes) == 0 {
			return model.Devices{}, fmt.Errorf("find the GPU's nodes: none that %s names exists and can be opened; "+
				"load the GPU's kernel module, and join the group \"video\"", tegraLists)
		}
	default:
		for _, add := range []func(NodeRequest) error{s.addGPUs, s.addUVM, s.addMIG, s.addIMEX} {
			if err := add(r); err != nil {
				return model.Devices{}, err
			}
		}
		s.addDisplay(r)
	}
	s.addFabric(r)
	return s.Devices, nil
}

func (s *nodeSet) addGPUs(r NodeRequest) error {
	if err := s.need(wantedNode{path: controlNode, major: nvidiaMajor, minor: controlMinor, reason: "the driver's control node"}); err != nil {
		return err
	}
	for _, gpu := range r.GPUs {
		if gpu.Minor < 0 || gpu.Minor >= modesetMinor {
			return fmt.Errorf("find the node of GPU %d: NVML gave it the minor %d", gpu.Index, gpu.Minor)
		}
		err := s.need(wantedNode{
			path: fmt.Sprintf("/dev/nvidia%d", gpu.Minor), major: nvidiaMajor, minor: uint32(gpu.Minor),
			reason: fmt.Sprintf("GPU %d", gpu.Index),
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *nodeSet) addUVM(r NodeRequest) error {
	const module, reason = "nvidia-uvm", "CUDA's unified memory"
	if !slices.Contains(r.Capabilities, compute) {
		return nil
	}
	major, loaded := s.major(module)
	switch failed, tried := s.host.Tried[module]; {
	case loaded:
	case !s.host.MayChange:
		return &advice.Error{
			Err:     fmt.Errorf("find /dev/nvidia-uvm: CUDA needs the module %s, which is not loaded", module),
			Command: "sudo modprobe " + strings.Join(ModprobeArgs(s.host.module(s.root, module)), " ") + " && sudo nvidia-modprobe -u -c 0",
		}
	case !tried:
		s.Modules = append(s.Modules, s.host.module(s.root, module))
		s.skip("/dev/nvidia-uvm", "the module "+module+" is not loaded; a real start loads it", false)
		return nil
	case failed != nil:
		return fmt.Errorf("load the module that CUDA needs: %w", failed)
	default:
		return fmt.Errorf("load %s: modprobe succeeded, but /proc/devices does not list it; see the kernel's log", module)
	}
	if err := s.need(wantedNode{path: "/dev/nvidia-uvm", major: major, reason: reason, anyone: true}); err != nil {
		return err
	}
	s.want(wantedNode{path: "/dev/nvidia-uvm-tools", major: major, minor: 1, reason: reason, anyone: true})
	return nil
}

func (s *nodeSet) addMIG(r NodeRequest) error {
	capabilities := migCapabilities(r)
	if len(capabilities) == 0 {
		return nil
	}
	major, ok := s.major("nvidia-caps")
	if !ok {
		return errors.New("find the MIG nodes: /proc/devices does not list nvidia-caps; MIG needs driver 450 or later")
	}
	table := s.host.onSystem("/proc/driver/nvidia-caps/mig-minors")
	minors, err := os.ReadFile(table)
	if err != nil {
		return fmt.Errorf("find the MIG nodes: %w", err)
	}
	text := string(minors)
	for _, c := range capabilities {
		minor, ok := number(text, c.key)
		if !ok {
			return fmt.Errorf("find the node for %s: %s does not list %s", c.reason, table, c.key)
		}
		err := s.need(wantedNode{
			path: fmt.Sprintf("/dev/nvidia-caps/nvidia-cap%d", minor), major: major, minor: minor,
			reason: c.reason, capability: c.file, perRequest: true,
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *nodeSet) addIMEX(r NodeRequest) error {
	if len(r.IMEXChannels) == 0 {
		return nil
	}
	major, ok := s.major("nvidia-caps-imex-channels")
	if !ok {
		return errors.New("find the IMEX channels: /proc/devices does not list nvidia-caps-imex-channels; they need driver 550 or later")
	}
	hint := ""
	if s.host.KeepIMEXChannels && s.host.MayChange {
		s.host.MayChange, hint = false, "; [driver] create-imex-channels is off"
		defer func() { s.host.MayChange = true }()
	}
	// The limit also keeps a container from filling the host's /dev.
	count := s.parameter("params", "ImexChannelCount", 2048)
	for _, channel := range r.IMEXChannels {
		if channel < 0 || channel >= int(count) {
			return fmt.Errorf("find IMEX channel %d: the driver has %d channels, numbered from 0", channel, count)
		}
		err := s.need(wantedNode{
			path: fmt.Sprintf("/dev/nvidia-caps-imex-channels/channel%d", channel), major: major, minor: uint32(channel),
			reason: fmt.Sprintf("IMEX channel %d", channel), perRequest: true,
		})
		if err != nil {
			return fmt.Errorf("%w%s", err, hint)
		}
	}
	return nil
}

// addDisplay never fails, because a headless host must also serve a request for every capability.
func (s *nodeSet) addDisplay(r NodeRequest) {
	if slices.Contains(r.Capabilities, display) {
		s.want(wantedNode{path: "/dev/nvidia-modeset", major: nvidiaMajor, minor: modesetMinor, reason: "display", module: "nvidia-modeset"})
	}
	if !slices.Contains(r.Capabilities, graphics) {
		return
	}
	for _, gpu := range r.GPUs {
		// A DRM node reaches the whole card, which a MIG instance must not.
		if gpu.MIGEnabled || len(gpu.MIG) > 0 || gpu.PCIAddress == "" {
			continue
		}
		for _, kind := range []string{"card", "render"} {
			link := "/dev/dri/by-path/pci-" + gpu.PCIAddress + "-" + kind
			name, last := s.drmNode(gpu.PCIAddress, kind, link), len(s.Nodes)
			if name == "" {
				s.skip(link, "not on the host; GBM and Wayland need \"sudo modprobe nvidia-drm\"", false)
			} else if err := s.addExisting(name, fmt.Sprintf("graphics on GPU %d", gpu.Index)); err != nil {
				s.skip(name, err.Error(), true)
			} else if len(s.Nodes) > last {
				s.Nodes[last].Links = []string{link}
			}
		}
	}
}

// drmNode asks the kernel for a GPU's card or render node, and failing that,
// udev's link. Their numbers follow neither the GPU's index nor its minor.
func (s *nodeSet) drmNode(address, kind, link string) string {
	entries, _ := os.ReadDir(s.host.onSystem("/sys/bus/pci/devices", address, "drm")) // Absent without nvidia-drm.
	for _, entry := range entries {
		if strings.TrimRight(entry.Name(), "D0123456789") == kind {
			return "/dev/dri/" + entry.Name()
		}
	}
	if target, err := os.Readlink(path.Join(s.devRoot, link)); err == nil {
		return "/dev/dri/" + path.Base(target)
	}
	return ""
}

// addFabric adds the nodes that other modules and their services make.
func (s *nodeSet) addFabric(r NodeRequest) {
	for _, group := range []struct {
		wanted                  bool
		pattern, device, reason string
	}{
		{r.NVSwitch, "/dev/nvidia-nvswitch*", "nvidia-nvswitch", "NVSwitch"},
		{r.GDS, "/dev/nvidia-fs*", "nvidia-fs", "GPUDirect Storage"},
		{r.GDRCopy, "/dev/gdrdrv", "gdrdrv", "GDRCopy"},
		{r.MOFED, "/dev/infiniband/uverbs*", "", "InfiniBand"},
		{r.MOFED, "/dev/infiniband/rdma_cm", "", "InfiniBand"},
	} {
		if group.wanted && !s.addMatches(group.pattern, group.device, group.reason) {
			s.skip(group.pattern, "the host has no such node for "+group.reason, true)
		}
	}
}

func (s *nodeSet) skip(name, reason string, warn bool) {
	s.Skipped = append(s.Skipped, model.Skip{Name: name, Reason: reason, Warn: warn})
}
