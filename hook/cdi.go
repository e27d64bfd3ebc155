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
	"github.com/gpuhook/gpuhook/hook/internal/host"
	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/hook/internal/plan"
	"github.com/gpuhook/gpuhook/nvml"
	"github.com/gpuhook/gpuhook/spec"
)

// ErrNoDevices is wrapped by the error of Host.CDI on a host with no driver or no GPU.
var ErrNoDevices = errors.New("no CDI devices")

// CDI is what a CDI spec says of a host. It holds no device number and no
// driver file, as those change between boots and with upgrades. It is exported for gpuhook's own commands.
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
// It is exported for gpuhook's own commands.
func (h *Host) CDI(dryRun bool) (*CDI, error) {
	m := h.machine()
	d, inventory, err := m.Inventory()
	if err == nil && len(inventory.GPUs) == 0 {
		err = model.ErrNoGPU
	}
	if host.Absent(err) {
		return nil, fmt.Errorf("%w: %w", ErrNoDevices, err)
	}
	if err != nil {
		return nil, err
	}
	program, err := m.HookProgram()
	if err != nil {
		return nil, err
	}
	c := &CDI{}
	paths := func(gpus ...nvml.GPU) (paths []string, err error) {
		devices, err := m.Search(dryRun).Nodes(d, driver.NodeRequest{GPUs: gpus})
		if err == nil && !dryRun && !m.Rootless {
			ops := plan.MakeHostNodes(devices)
			for _, n := range devices.Nodes {
				ops = append(ops, plan.LinkDevChar(n))
			}
			err = new(host.Changes).Run(ops, &devices)
		}
		for _, n := range devices.Nodes {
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
			c.Omitted = append(c.Omitted, fmt.Sprintf("%s is left out: %v", model.NameGPU(gpu), err))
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
	// Even a stale spec gives "all" no GPU that it should not have, so its entry lists no nodes to check.
	c.add(program, "all", "", nil)
	c.Devices[len(c.Devices)-1].Nodes = all
	return c, nil
}

func (c *CDI) add(program, name, uuid string, nodes []string) {
	device := CDIDevice{Names: []string{name}, Nodes: nodes, Hook: spec.Hook(program, spec.CreateRuntime, []string{cmp.Or(uuid, name)})}
	if uuid != "" {
		device.Names = append(device.Names, uuid)
	}
	device.Hook.Env = append(device.Hook.Env, plan.CDINodesKey+strings.Join(nodes, ","))
	c.Devices = append(c.Devices, device)
}
