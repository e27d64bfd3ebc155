package hook

import (
	"errors"

	"github.com/gpuhook/gpuhook/hook/internal/host"
	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/hook/internal/plan"
	"github.com/gpuhook/gpuhook/hook/internal/rootfs"
	"github.com/gpuhook/gpuhook/spec"
)

// EditOptions adjusts Host.Edits.
type EditOptions struct {
	// Grant, if not empty, is the container's devices, whatever its environment says.
	Grant []string
	// NoWait leaves the devices to the hook when NVML would have to be asked or
	// a module loaded. Host.Warm makes that rare.
	NoWait bool
	// HookOnly leaves the whole request to the hook, unread, for a caller that
	// cannot see all of the spec. It touches neither the driver nor the image.
	HookOnly bool
}

// Edits returns what to add to a spec: device nodes and rules, which systemd
// then knows of, a few variables, and the hook that does the rest. For a
// container that asks for nothing they are empty. It may load a kernel module,
// but nodes that the host lacks are made by the hook, once that accepts the container.
//
// If the bundle has no directory, its rootfs is taken not to be mounted yet. The
// image is then left to the hook, and only variables that do not depend on it are added.
func (h *Host) Edits(b *spec.Bundle, options EditOptions) (spec.Edits, *Plan, error) {
	s := h.newStart(b)
	s.input.EditsSpec, s.gatherer.ForSpec, s.gatherer.NoWait = true, true, options.NoWait
	if !options.HookOnly {
		err := s.readRequest(options.Grant)
		if err == nil && !s.input.Request.Empty() {
			err = s.planEdits()
		}
		if err != nil || s.input.Request.Empty() {
			return spec.Edits{}, s.view(), err
		}
	}
	// Without a driver the hook is granted what was asked, and finds the same.
	edits, grant := s.plan.Edits, options.Grant
	if s.plan.GivesDriver() {
		grant = s.plan.Grant
	}
	var err error
	if edits.Stage, edits.Hook, err = s.host.HookEntry(grant); err != nil {
		return spec.Edits{}, s.view(), err
	}
	return edits, s.view(), nil
}

func (s *start) planEdits() error {
	s.gather()
	refusal, broken := s.refusedForAnyImage(), s.input.Facts.DriverError
	if broken != nil && errors.Is(broken, host.ErrWouldWait) || s.gatherer.NoWait && len(s.plan.Modules) > 0 {
		// The driver is left to the hook, and the rest of the request is planned without it.
		in := s.input
		in.Request.Driver = false
		s.plan, refusal = plan.ForSpec(in)
		s.plan.Request = s.input.Request
		return refusal
	}
	if refusal != nil {
		return refusal
	}
	if s.input.Bundle.Dir != "" {
		image, err := s.openImage()
		if err != nil {
			return err
		}
		defer image.Close()
	}
	for {
		if err := s.decide(plan.ForSpec); len(s.plan.Modules) == 0 {
			return err
		}
		s.gatherer.LoadModules(s.plan.Modules)
	}
}

// openImage gives the planner the container's root as it is before the runtime's mounts.
func (s *start) openImage() (image *rootfs.Unmounted, err error) {
	b := s.input.Bundle
	dir, err := b.Rootfs()
	if err == nil {
		image, err = rootfs.OpenUnmounted(dir, b.Config.Mounts)
	}
	if err == nil {
		s.input.Image, s.input.IDs = image, s.host.IDsInSpec(b.Config.Linux)
	}
	return image, model.Refuse("image", err)
}
