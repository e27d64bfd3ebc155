package hook

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/gpuhook/gpuhook/hook/internal/apply"
	"github.com/gpuhook/gpuhook/hook/internal/host"
	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/hook/internal/plan"
	"github.com/gpuhook/gpuhook/hook/internal/rootfs"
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
	s := h.newStart(c.Bundle)
	s.input.RootSealed = c.RootSealed
	err := s.prepare(c)
	return s.view(), err
}

func (s *start) prepare(c Container) error {
	if err := s.readRequest(c.Grant); err != nil || s.input.Request.Empty() {
		return err
	}
	// With the wrong stage, even NVML would be asked in the wrong namespace.
	if err := c.Bundle.CheckStages(); err != nil {
		return err
	}
	s.gather()
	if err := cmp.Or(s.refusedForAnyImage(), plan.CheckEnterable(c.Bundle)); err != nil {
		return err
	}
	var changes host.Changes
	err := s.enter(c.PID, func(target apply.Container, root *rootfs.Root) error {
		if rootfs.Prepared(root.OurMounts(model.OurDirs[:]...)) {
			s.plan = &model.Plan{Request: s.input.Request}
			return nil
		}
		if err := s.planAndChangeHost(root, &changes); err != nil {
			return err
		}
		target.NewLinks = changes.Linked
		return s.apply(target, root)
	})
	if err != nil {
		changes.Undo()
	}
	return err
}

// planAndChangeHost plans until the host has all that the plan needs. Each round loads a
// module or makes the missing nodes, neither of which is asked for twice, so the rounds end.
func (s *start) planAndChangeHost(root *rootfs.Root, changes *host.Changes) error {
	devices := &s.gatherer.Facts.Devices
	for again := true; again; {
		refusal := s.decide(plan.Make)
		again = len(s.plan.Modules) > 0 || len(s.plan.Host) > 0 && len(devices.Missing) > 0
		err := refusal
		switch {
		case len(s.plan.Modules) > 0:
			err = apply.Outside(func() error { s.gatherer.LoadModules(s.plan.Modules); return nil })
		case refusal == nil && len(s.plan.Host) > 0:
			err = model.Refuse("device", apply.Outside(func() error { return changes.Run(s.plan.Host, devices) }))
		}
		if s.watch.Lap("host"); err != nil {
			return err
		}
		// The container's /dev may be the host's.
		root.Forget()
	}
	return nil
}

// enter runs work in the container's mount namespace, with its root as the planner's image.
func (s *start) enter(pid int, work func(apply.Container, *rootfs.Root) error) (err error) {
	target := apply.Container{Bundle: s.input.Bundle, Inside: s.input.Inside}
	if !target.Inside {
		target.PID = pid
	}
	if target.IDs, err = s.host.IDsOf(target.PID); err != nil {
		return fmt.Errorf("read the container's user namespace: %w", err)
	}
	return apply.Enter(target, func(root *rootfs.Root) error {
		s.input.Image, s.input.IDs = root, target.IDs
		s.watch.Lap("enter")
		return work(target, root)
	})
}

func (s *start) apply(target apply.Container, root *rootfs.Root) error {
	result, err := apply.Run(target, root, s.plan, &s.watch)
	s.done, s.plan.Notes = result.Done, result.Notes
	return err
}

// Foreign is work that someone else's CDI spec leaves to its hooks. It is exported for gpuhook's own commands.
type Foreign = model.Foreign

// Serve does the work of a hook in someone else's CDI spec, under the rules of Prepare:
// only a loader that cannot find the driver stops the start. The Host must have been loaded for
// spec.CreateContainer, where such hooks run. It is exported for gpuhook's own commands.
func (h *Host) Serve(b *spec.Bundle, f Foreign) (*Plan, error) {
	s := h.newStart(b)
	if s.input.Foreign = &f; !s.input.Inside {
		return nil, errors.New("serve a CDI hook: the stage must be createContainer")
	}
	if err := plan.CheckEnterable(b); err != nil {
		return s.view(), err
	}
	if f.MaskParams {
		s.gatherer.GatherProc()
	}
	err := s.enter(0, func(target apply.Container, root *rootfs.Root) error {
		s.input.OurMounts = root.OurMounts(plan.ForeignMountPoints...)
		err := s.decide(plan.Make)
		if s.plan.NeedsInventory {
			_ = apply.Outside(func() error { s.gatherer.GatherInventory(); return nil }) // A failure is one of the facts.
			err = s.decide(plan.Make)
		}
		if err != nil {
			return err
		}
		return s.apply(target, root)
	})
	return s.view(), err
}
