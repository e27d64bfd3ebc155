package hook

import (
	"cmp"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/hook/internal/devcgroup"
	"github.com/gpuhook/gpuhook/hook/internal/driver"
	"github.com/gpuhook/gpuhook/nvml"
	"github.com/gpuhook/gpuhook/spec"
)

// Container is a container that a runtime is creating.
type Container struct {
	Bundle *spec.Bundle
	// PID is its first process. It is not used at CreateContainer.
	PID int
	// RootSealed is set if the runtime makes a read-only root so before its
	// CreateContainer hooks, as crun did before 1.26. It counts only if the root is.
	RootSealed bool
	// Grant counts like the grants in the bundle's hook entries.
	Grant []string
}

// Prepare is the hook: it gives a container everything that it asks for, at the
// stage that the Host was loaded for. A container that asks for nothing, or is
// prepared already, is left as it is; so is one that is refused by the planner.
// A refusal leaves nothing in the host's /dev but the nodes that a module always has.
func (h *Host) Prepare(c Container) (*Plan, error) {
	p := h.newPlanner(c.Bundle)
	inside := h.options.Stage == spec.CreateContainer
	if !inside {
		p.pid = c.PID
	}
	if inside && !h.rootless {
		// The container's device cgroup would hide the GPUs from NVML.
		p.beforeProbe = devcgroup.Leave
	}
	// With the wrong stage, even the probe would look in the wrong place.
	if misplaced := c.Bundle.CheckStages(); misplaced != nil {
		p.beforeProbe = func() error { return misplaced }
	}
	err := p.planHost(c.Grant)
	if inside && h.rootless && errors.Is(err, nvml.ErrPermission) {
		err = fmt.Errorf("%w. If the runtime is root, register the hook as createRuntime: at createContainer it is bound by the container's device rules", err)
	}
	if err != nil || p.Request.Empty() {
		return p.Plan, err
	}
	again := false
	made := &hostNodes{Changes: driver.Changes{Host: h.driverHost(false)}}
	err = h.enter(c, func(at entered) error {
		p.root, p.ids = at.root, at.ids
		p.lap("enter")
		if again = isPrepared(p.root); again {
			return nil
		}
		// A rootless runtime has no other stage, so there we make do.
		if inside && !h.rootless && p.root.ReadOnly && c.Bundle.Config.Root.Readonly && c.RootSealed {
			return errors.New("this crun makes the root read-only before createContainer hooks run: register the hook as createRuntime")
		}
		if err := p.planContainer(); err != nil {
			return err
		}
		// The nodes and the cgroup are the host's, so they are changed from a thread that still is.
		if err := onOtherThread(func() error { return p.makeHostNodes(made) }); err != nil {
			return err
		}
		open := func() error { return p.openCgroup(c.PID, inside, made) }
		// Inside, its rules bind us too, and on v1 systemd denies even mknod
		// while it rewrites them. So they must wait for the files.
		if inside {
			return p.apply(func() error { return onOtherThread(open) })
		}
		granted := make(chan error, 1)
		go func() { granted <- open() }()
		return p.apply(func() error { return <-granted })
	})
	if err != nil {
		made.Undo()
	}
	if again {
		p.Plan = &Plan{Request: p.Request, Steps: p.Steps}
	}
	return p.Plan, err
}

// openCgroup lets the container use its nodes, where the spec does not yet.
func (p *planner) openCgroup(pid int, inside bool, made *hostNodes) error {
	if len(p.Nodes) == 0 || !p.host.Settings.Devices.EditCgroup {
		return nil
	}
	if !p.host.rootless {
		c := devcgroup.Container{PID: pid, Inside: inside, Spec: p.bundle.Config.Linux}
		// systemd goes first, because it answers by rewriting the cgroup's rules.
		untold := p.tellSystemd(c, made)
		return cmp.Or(c.Grant(cgroupDevices(p.Nodes)), untold)
	}
	// Only the host's root can change device rules, so a rootless runtime has
	// set none. At createContainer we may be under those of one that is root.
	for _, n := range p.Nodes {
		//nolint:forbidigo // The host's node.
		if inside && errors.Is(unix.Access(n.HostPath, unix.R_OK), unix.EPERM) {
			return fmt.Errorf("the device cgroup denies %s, and a createContainer hook in a user namespace cannot change that: register the hook as createRuntime", n.Path)
		}
	}
	return nil
}
