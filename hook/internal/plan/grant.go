package plan

import (
	"errors"
	"fmt"
	"slices"

	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/hook/internal/plan/layout"
	"github.com/gpuhook/gpuhook/spec"
)

// planGrant decides whether the container gets the driver, and with which GPUs and nodes. It
// plans them apart, so that an optional request which falls back keeps nothing of them.
func planGrant(in Input, p *model.Plan, tree *layout.Layout) error {
	var granted model.Plan
	facts := in.Facts
	err := grantDevices(in, &granted)
	// A mismatch of versions leaves the other facts whole, and a dry run shows them.
	if facts.DriverError != nil {
		err = model.Refuse("driver", facts.DriverError)
	}
	absent := facts.DriverError != nil && facts.DriverError.Absent || errors.Is(err, model.ErrNoGPU)

	// No module is loaded for a container that is refused anyway.
	if err == nil || facts.DriverModule != nil {
		if wrong := checkArchitecture(in, tree); wrong != nil {
			err, absent = model.Refuse("image", wrong), false
			if in.Request.Optional {
				return fallBack(p, wrong)
			}
		} else {
			p.Modules = LoadModules(facts)
		}
	}
	if absent && in.Request.Optional {
		return fallBack(p, err)
	}
	if refusal, ok := errors.AsType[*model.Refusal](err); ok && absent {
		refusal.Err = fmt.Errorf("%s: %w. To start without a GPU where there is none, set GPUHOOK_OPTIONAL=1", Asked(in.Request), refusal.Err)
	}
	p.Grant, p.GPUs, p.Nodes = granted.Grant, granted.GPUs, granted.Nodes
	p.DriverVersion, p.CUDAVersion = granted.DriverVersion, granted.CUDAVersion
	p.Append(granted.Notes)
	return err
}

func fallBack(p *model.Plan, why error) error {
	p.Warn("no-gpu", "starting without a GPU, as the request is optional: %v", why)
	return nil
}

// grantDevices checks the request against the host's GPUs. It does nothing if NVML has not been asked.
func grantDevices(in Input, p *model.Plan) error {
	facts := in.Facts
	if facts.Inventory == nil {
		return nil
	}
	gpus, failed, err := SelectGPUs(facts.Inventory, in.Request.Devices, facts.Settings.SkipFailedGPUs)
	if err != nil && !errors.Is(err, model.ErrNoGPU) {
		err = fmt.Errorf("%s, but %w", Asked(in.Request), err)
	}
	if err != nil {
		return model.Refuse("device", err)
	}
	p.GPUs, p.DriverVersion, p.CUDAVersion = gpus, facts.Inventory.DriverVersion, facts.Inventory.CUDAVersion
	for _, gpu := range failed {
		p.Warn("gpu-failed", "%s is left out, as it has failed: %s", model.NameGPU(gpu), gpu.Error)
	}
	for _, gpu := range gpus {
		if gpu.MIGEnabled && len(gpu.MIG) == 0 && !in.Request.MIGConfig {
			p.Warn("mig-no-instance", "%s is in MIG mode and none of its instances is granted, so CUDA cannot use it; ask for one, as in %d:0",
				model.NameGPU(gpu), gpu.Index)
		}
	}
	if err := checkRequirements(in.Request.Requirements, p); err != nil {
		return model.Refuse("requirement", err)
	}
	if facts.DevicesError != nil {
		return model.Refuse("device", facts.DevicesError)
	}
	p.Grant, p.Nodes = GrantIDs(gpus), adoptGroups(in, facts.Devices.Nodes)
	if in.Request.All() {
		p.Grant = []string{"all"}
	}
	if err := checkCDINodes(in.Bundle, p.Nodes); err != nil {
		return model.Refuse("device", err)
	}
	for _, part := range slices.Concat(facts.Devices.Skipped, facts.Driver.Skipped) {
		if part.Warn {
			p.Warn("driver-part-missing", "%s: %s", part.Name, part.Reason)
		} else {
			p.Skip("driver", "%s: %s", part.Name, part.Reason)
		}
	}
	CheckCUDAVisibleDevices(&p.Notes, in.Bundle, gpus)
	return nil
}

func checkRequirements(requirements []spec.Requirement, p *model.Plan) error {
	hosts := []spec.Facts{{CUDA: p.CUDAVersion, Driver: p.DriverVersion}}
	for i, gpu := range p.GPUs {
		facts := spec.Facts{CUDA: p.CUDAVersion, Driver: p.DriverVersion, Arch: gpu.ComputeCapability, Brand: gpu.BrandName()}
		if i == 0 {
			hosts[0] = facts
		} else if !slices.Contains(hosts, facts) {
			hosts = append(hosts, facts)
		}
	}
	for _, requirement := range requirements {
		for _, facts := range hosts {
			if err := requirement.Check(facts); err != nil {
				return err
			}
		}
	}
	return nil
}

// adoptGroups gives a node that only a group may use to the process's own
// group. Adding the process to the host's group would also let it into that
// group's files in a volume. A node that the process can use already keeps its
// group, which may be that of a user whom the process later becomes.
func adoptGroups(in Input, nodes []model.Node) []model.Node {
	nodes, user := slices.Clone(nodes), in.Bundle.Config.Process.User
	for i := range nodes {
		n := &nodes[i]
		usable := n.Mode&0o006 == 0o006 || n.UID == user.UID || slices.Contains(user.AdditionalGids, n.GID)
		if in.Facts.Settings.ProcessGroup && n.Mode&0o060 != 0 && !usable {
			n.GID = user.GID
		}
	}
	return nodes
}
