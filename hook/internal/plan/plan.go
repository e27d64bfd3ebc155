// Package plan makes every decision about a container: which GPUs it gets, and the
// path, owner, mode and fallback of each change. It is pure. It knows the host only
// from model.Facts and the container's files only through a model.Image, and it
// changes nothing: its result is a list of operations for packages host and apply.
package plan

import (
	"errors"
	"fmt"
	"slices"

	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/hook/internal/plan/caches"
	"github.com/gpuhook/gpuhook/hook/internal/plan/layout"
	"github.com/gpuhook/gpuhook/hook/internal/plan/loader"
	"github.com/gpuhook/gpuhook/spec"
)

// Input is all that a plan depends on.
type Input struct {
	Bundle *spec.Bundle
	// Request is the result of ReadRequest.
	Request spec.Request
	Facts   *model.Facts
	// Image is nil where the container's files cannot be seen. The plan then has no operations in the container.
	Image model.Image
	IDs   model.IDs

	// EditsSpec is set if the plan's Edits will reach the container.
	EditsSpec bool
	// Inside is set for a createContainer hook, and RootSealed if the runtime makes
	// a read-only root so before it runs those.
	Inside, RootSealed bool

	// Foreign, if set, is the whole request. OurMounts then lists the mounts that earlier hooks of ours have made.
	Foreign   *model.Foreign
	OurMounts []string
}

// Make plans all that a container gets. With an error, the plan has as much as was
// decided before it. If the plan has Modules or NeedsInventory, it and the error hold only until those are seen to.
func Make(in Input) (*model.Plan, error) {
	p, tree := &model.Plan{Request: in.Request}, layout.New(in.Bundle, in.Image, in.IDs, in.Facts.Arch)
	var err error
	if in.Foreign != nil {
		err = planForeign(in, p, tree)
	} else if err = planSpec(in, p, tree); err == nil && in.Image != nil && !in.Request.Empty() {
		err = planContainer(in, p, tree)
	}
	if err == nil {
		tree.Seal()
		p.Container = tree.Operations()
	}
	return p, err
}

// ForSpec is the first part of Make: it accepts or refuses the request, and decides the
// Edits. The shim calls it, and since the hook then runs the same code, the two agree.
func ForSpec(in Input) (*model.Plan, error) {
	p := &model.Plan{Request: in.Request}
	return p, planSpec(in, p, layout.New(in.Bundle, in.Image, in.IDs, in.Facts.Arch))
}

func planSpec(in Input, p *model.Plan, tree *layout.Layout) error {
	p.Notes = RequestNotes(in)
	if in.Request.Empty() {
		return nil
	}
	if in.Request.Driver {
		if err := planGrant(in, p, tree); err != nil {
			return err
		}
	}
	if in.Image != nil {
		if err := chooseDirs(p, tree); err != nil {
			return err
		}
	}
	planEdits(in, p, tree)
	if in.Image != nil {
		CheckShm(&p.Notes, len(p.GPUs), ShmSize(in.Bundle, p.Edits, in.Facts.ShmSize))
	}
	return nil
}

func planContainer(in Input, p *model.Plan, tree *layout.Layout) error {
	// A rootless runtime has no other stage, so there we make do.
	if in.Inside && in.RootSealed && !in.Facts.Rootless && in.Image.ReadOnly() && in.Bundle.Config.Root.Readonly {
		return errors.New("this crun makes the root read-only before createContainer hooks run: register the hook as createRuntime")
	}
	mountOurDirs(tree)
	if p.GivesDriver() {
		planNodes(in, p, tree)
		if err := planDriver(in, p, tree); err != nil {
			return model.Refuse("image", err)
		}
	}
	if in.Request.NVTX {
		planHeaders(in.Facts, &p.Notes, tree)
	}
	if p.GivesDriver() {
		planProcMask(in, &p.Notes, tree)
		planCgroup(in, p, tree)
	}
	// Nothing after the cgroup refuses the start, so a refused one leaves no shared cache on the host.
	if in.Request.Cache {
		p.ReadyCaches = caches.New(tree, &p.Notes, in.Request, in.Facts).Plan()
	}
	if p.ReportDir != "" {
		tree.Append(model.Operation{
			Action: model.WriteReport, Path: p.ReportDir, Owner: tree.AsRoot(0o644), Reason: "tells the container what it got",
			Needs: p.ReportDir, OnFailure: model.OnFailure{Warning: "report"},
		})
	}
	return nil
}

// NewLoader returns the loader of a container that gets a version of a driver. The driver may be nil.
func NewLoader(tree *layout.Layout, notes *model.Notes, d *model.Driver, version string) loader.Loader {
	return loader.Loader{Tree: tree, Notes: notes, Arch: driverArchitecture(tree, d), Version: version}
}

func driverArchitecture(tree *layout.Layout, d *model.Driver) model.Architecture {
	if d == nil {
		return tree.HostArchitecture()
	}
	return model.ArchitectureOf(d.Machine)
}

// checkArchitecture refuses an image that could not load the driver.
func checkArchitecture(in Input, tree *layout.Layout) error {
	if in.Image == nil {
		return nil
	}
	image, want := tree.Platform(), driverArchitecture(tree, in.Facts.Driver)
	if image.Sample == "" || image.Arch == want {
		return nil
	}
	fix := "use an image for linux/" + want.Name
	if image.Arch == want.For(true) {
		if slices.Contains(in.Request.Capabilities, "compat32") {
			return nil
		}
		fix += ", or add compat32 to NVIDIA_DRIVER_CAPABILITIES"
	}
	return fmt.Errorf("the image's architecture is %s, going by %.100q, but the host's NVIDIA driver is for %s, and emulation cannot load it: %s",
		image.Arch, image.Sample, want, fix)
}
