package hook

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/gpuhook/gpuhook/hook/internal/driver"
	"github.com/gpuhook/gpuhook/nvml"
	"github.com/gpuhook/gpuhook/spec"
)

// cdiNodesKey marks a hook entry as one from our CDI spec. It lists the nodes
// that the spec gave for the entry's grant, so that the hook can check them.
const cdiNodesKey = "GPUHOOK_CDI_NODES="

// ErrNoDevices is wrapped by the error of Host.CDI on a host with no driver or no GPU.
var ErrNoDevices = errors.New("no CDI devices")

// CDI is what a CDI spec says of a host. It holds no device number and no
// driver file, as those change between boots and with upgrades.
type CDI struct {
	// Nodes are the paths that every device needs.
	Nodes   []string
	Devices []CDIDevice
	// Omitted has a sentence for each GPU that cannot be offered.
	Omitted []string
}

// CDIDevice is a GPU, a MIG device, or all of them.
type CDIDevice struct {
	Names, Nodes []string
	// Hook is registered at spec.CreateRuntime. It adds every other node.
	Hook specs.Hook
}

// CDI describes the host's devices as they are now. An engine refuses a path
// that is missing, so root makes those nodes, unless dryRun is set.
func (h *Host) CDI(dryRun bool) (*CDI, error) {
	inventory, err := h.Inventory()
	if err == nil && len(inventory.GPUs) == 0 {
		err = errNoGPU
	}
	if absent(err) {
		return nil, fmt.Errorf("%w: %w", ErrNoDevices, err)
	}
	if err != nil {
		return nil, err
	}
	program, err := h.hookProgram()
	if err != nil {
		return nil, err
	}
	host := h.driverHost(dryRun)
	host.LoadModules = h.Settings.Driver.LoadModules
	d, err := host.Find()
	if err != nil {
		return nil, err
	}
	c := &CDI{}
	paths := func(gpus ...nvml.GPU) (paths []string, err error) {
		nodes, _, err := host.Nodes(d, driver.NodeRequest{GPUs: gpus, DryRun: dryRun})
		if err == nil && !dryRun {
			changes := driver.Changes{Host: host}
			nodes, _, err = changes.MakeNodes(nodes)
			changes.LinkDevChar(nodes)
		}
		for _, n := range nodes {
			// Rootless runc binds the host's file of the same path, whatever the spec says.
			if n.HostPath == n.Path && !slices.Contains(c.Nodes, n.Path) {
				paths = append(paths, n.Path)
			}
		}
		return paths, err
	}
	if c.Nodes, err = paths(); err != nil {
		return nil, err
	}

	var all []string
	for _, gpu := range inventory.GPUs {
		instances := gpu.MIG
		gpu.MIG = nil
		var nodes []string
		if err = errors.New(gpu.Error); gpu.Error == "" {
			nodes, err = paths(gpu)
		}
		if err != nil {
			c.Omitted = append(c.Omitted, fmt.Sprintf("%s is left out: %v", nameGPU(gpu), err))
			continue
		}
		all = append(all, nodes...)
		c.add(program, strconv.Itoa(gpu.Index), gpu.UUID, nodes)
		for _, mig := range instances {
			c.add(program, fmt.Sprintf("%d:%d", gpu.Index, mig.Index), mig.UUID, nodes)
		}
	}
	if len(c.Devices) == 0 {
		return nil, fmt.Errorf("no GPU can be used; %s", c.Omitted[0])
	}
	// No node is too many for "all", so there is nothing to check.
	c.add(program, "all", "", nil)
	c.Devices[len(c.Devices)-1].Nodes = all
	return c, nil
}

func (c *CDI) add(program, name, uuid string, nodes []string) {
	device := CDIDevice{Names: []string{name}, Nodes: nodes, Hook: spec.Hook(program, spec.CreateRuntime, []string{cmp.Or(uuid, name)})}
	if uuid != "" {
		device.Names = append(device.Names, uuid)
	}
	device.Hook.Env = append(device.Hook.Env, cdiNodesKey+strings.Join(nodes, ","))
	c.Devices = append(c.Devices, device)
}

// cdiNodes returns the nodes that our CDI spec gave to the container.
func (p *planner) cdiNodes() (nodes []string) {
	for _, entry := range p.bundle.Config.Hooks.CreateRuntime {
		for _, variable := range entry.Env {
			if list, ok := strings.CutPrefix(variable, cdiNodesKey); ok {
				nodes = append(nodes, strings.FieldsFunc(list, func(c rune) bool { return c == ',' })...)
			}
		}
	}
	return nodes
}

// checkCDINodes refuses a CDI spec from before the GPUs' minors moved. The
// engine has by then opened another GPU to the container.
func (p *planner) checkCDINodes() error {
	for _, node := range p.cdiNodes() {
		if !slices.ContainsFunc(p.Nodes, func(n Node) bool { return n.Path == node }) {
			return fmt.Errorf("the CDI spec for nvidia.com/gpu is stale: it gives %s, which no longer belongs to a GPU that was asked for; "+
				`write it again with "gpuhook cdi generate --output FILE", or remove it and run "gpuhook cdi refresh"`, node)
		}
	}
	return nil
}
