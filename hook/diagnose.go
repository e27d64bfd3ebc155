package hook

import (
	"cmp"
	"errors"
	"slices"
	"strconv"

	"github.com/gpuhook/gpuhook/hook/internal/devcgroup"
	"github.com/gpuhook/gpuhook/hook/internal/diagnose"
	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/hook/internal/plan"
	"github.com/gpuhook/gpuhook/hook/internal/plan/layout"
	"github.com/gpuhook/gpuhook/hook/internal/rootfs"
	"github.com/gpuhook/gpuhook/spec"
)

// Diagnosis is a Plan with what a start does not stop to find out.
type Diagnosis struct {
	*Plan
	// Hints are worth knowing, but may well be as the user wants them.
	Hints []Note
	// Rewritten has the paths of the loader's files that a start writes.
	Rewritten []string
	// Operations lists every change that a start makes, in order. It is exported for gpuhook's own commands.
	Operations []Operation

	// The rest is for a running container.

	// Faults are what keeps it from using the GPUs that it asked for.
	Faults []Note
	// StartWarnings are from its report. Plan.Warnings has only those that arose since.
	StartWarnings []Note
	// Admitted says, by path, whether its device cgroup admits a node. It lacks those that could not be checked.
	Admitted map[string]bool
}

func newDiagnosis(f *diagnose.Findings, ids model.IDs) *Diagnosis {
	p := &f.Plan
	return &Diagnosis{
		Plan: view(p, f.Summary), Hints: f.Hints, Rewritten: f.Summary.Rewritten,
		Operations: slices.Concat(viewOperations(slices.Concat(p.Modules, p.Host), ids), viewOperations(p.Container, ids)),
		Faults:     f.Faults, StartWarnings: f.StartWarnings, Admitted: f.Admitted,
	}
}

// Diagnose says what a container would get, and changes nothing. Without shim,
// it plans for the hook alone, which can change no variable. It reads the rootfs
// without the spec's mounts, and so cannot see into volumes. With a Refusal it
// still returns as much as was found.
//
// A bundle that has neither a directory nor a root stands for any image. Then only
// the GPUs, the nodes and the driver's files are planned, and no file has a Path.
func (h *Host) Diagnose(b *spec.Bundle, shim bool) (*Diagnosis, error) {
	s := h.newStart(b)
	s.input.EditsSpec, s.gatherer.DryRun = shim, true
	err := s.readRequest(nil)
	if err == nil {
		s.gather()
		err = s.decide(plan.Make)
	}
	var unseen error
	if (err == nil || len(s.plan.Modules) > 0) && (b.Dir != "" || b.Config.Root.Path != "") {
		var image *rootfs.Unmounted
		if image, unseen = s.openImage(); unseen == nil {
			defer image.Close()
		}
		if !s.input.Request.Empty() {
			_, unmapped := s.input.IDs.Process(b.Config.Process)
			if err = cmp.Or(unseen, model.Refuse("request", errors.Join(plan.CheckEnterable(b), unmapped))); err == nil {
				err = s.decide(plan.Make)
			}
		}
	}
	findings := diagnose.BeforeStart(s.input, s.plan, err)
	if unseen != nil && err == nil {
		findings.Hint("unseen", "the loader's choice is not known: %v", unseen)
	}
	return newDiagnosis(findings, s.input.IDs), err
}

// Inspect says what a running container has, by way of any of its processes,
// and changes nothing. If b is nil, the process's own environment stands in for
// the bundle. All text in the result may be the container's.
func (h *Host) Inspect(pid int, b *spec.Bundle) (*Diagnosis, error) {
	live, ids, err := h.machine().LiveBundle(pid, b)
	if err != nil {
		return nil, err
	}
	root, err := rootfs.Open("/proc/"+strconv.Itoa(pid)+"/root", rootfs.Options{Mounts: live.Config.Mounts})
	if err != nil {
		return nil, err
	}
	defer root.Close()
	s := h.newStart(cmp.Or(b, live))
	s.input.Image, s.input.IDs = root, ids
	c := diagnose.Running{
		Live: live, Unread: s.readRequest(nil),
		Admits: func(d model.Device) (bool, error) { return devcgroup.Admits(pid, d) },
		Restart: func(grant []string) (*model.Plan, error) {
			again := h.newStart(s.input.Bundle)
			again.gatherer.DryRun, again.gatherer.ForSpec = true, true
			err := again.readRequest(grant)
			if err == nil {
				again.gather()
				err = again.decide(plan.ForSpec)
			}
			return again.plan, err
		},
	}
	if c.Prepared, err = Prepared(pid); err != nil {
		return nil, err
	}
	c.Input = s.input
	return newDiagnosis(c.Examine(), ids), nil
}

// Prepared reports whether a running container has been prepared by the hook. It is exported for gpuhook's own commands.
func Prepared(pid int) (bool, error) {
	mounts, err := rootfs.OurMountsOf(pid)
	return rootfs.Prepared(mounts), err
}

// ReadImageFile reads a small file, such as /etc/passwd, from an untrusted root file system.
// Links are resolved inside that root. It is exported for gpuhook's own commands.
func ReadImageFile(root, file string) ([]byte, error) {
	image, err := rootfs.OpenUnmounted(root, nil)
	if err != nil {
		return nil, err
	}
	defer image.Close()
	return image.ReadFile(file, layout.MaxPasswd)
}
