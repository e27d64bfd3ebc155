// Package apply enters a container's mount namespace and runs a plan's operations in
// order. It decides nothing: each operation has its path, owner and mode, and says what
// happens if it fails. It reaches the container's files only through package rootfs. On
// the host it reads the sources of mounts and copies, and changes only the
// container's device cgroup and the store of shared caches.
package apply

import (
	"errors"
	"fmt"
	"slices"

	"github.com/gpuhook/gpuhook/hook/internal/cachestore"
	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/hook/internal/rootfs"
)

// Result is what became of a plan.
type Result struct {
	// Done lists the operations that succeeded, fallbacks included.
	Done []*model.Operation
	// Notes has the plan's, and the warnings of the operations that failed.
	model.Notes
}

type runner struct {
	Result
	container Container
	root      *rootfs.Root
	plan      *model.Plan
	dirs      directories

	// failed has the Path of each operation that failed, and warned the Reason of those that warn Once.
	failed, warned map[string]bool
	// allowed gets the outcome of an AllowDevices that runs beside the other operations.
	allowed <-chan error
	// joined is the shared cache, once the container has joined it.
	joined cachestore.Joined
}

// Run runs a plan's operations in the container, on the thread that Enter has given the root.
// After an error the container must not start.
func Run(c Container, root *rootfs.Root, p *model.Plan, watch *model.Stopwatch) (Result, error) {
	r := &runner{container: c, root: root, plan: p, dirs: newDirectories(root), failed: map[string]bool{}, warned: map[string]bool{}}
	r.Notes = model.Notes{Skipped: p.Skipped, Warnings: slices.Clone(p.Warnings)}
	defer r.dirs.close()
	// The cgroup can take as long as all the rest. Inside, its rules bind us too, and on v1
	// systemd denies even mknod while it rewrites them, so there it waits for its turn.
	if i := slices.IndexFunc(p.Container, func(op *model.Operation) bool { return op.Action == model.AllowDevices }); i >= 0 && !c.Inside {
		r.allowed = background(func() error { return allowDevices(c, p.Container[i]) })
		defer r.awaitCgroup(nil) //nolint:errcheck // After another failure, it only must not run on.
	}
	for _, op := range p.Container {
		if err := r.run(op); err != nil {
			return r.Result, err
		}
		watch.Lap(string(op.Action))
	}
	return r.Result, nil
}

// errNotNeeded is the failure of an operation that has nothing to work on. It is never reported.
var errNotNeeded = errors.New("not needed")

// run carries out one operation, and if that fails, does what the operation says. An error stops the start.
func (r *runner) run(op *model.Operation) error {
	err := errNotNeeded
	if !r.failed[op.Needs] || op.Needs == "" {
		err = r.do(op)
	}
	if err == nil {
		delete(r.failed, op.Path)
		r.Done = append(r.Done, op)
		return nil
	}
	r.failed[op.Path] = true
	if errors.Is(err, rootfs.ErrUnrestricted) {
		return err
	}
	report := !errors.Is(err, errNotNeeded)
	if report && op.Warning != "" && (!op.Once || !r.warned[op.Reason]) {
		r.warned[op.Reason] = true
		r.Warn(op.Warning, "%s%.600s%s", op.Context, err.Error(), op.Advice)
	}
	madeUp := len(op.Otherwise) > 0
	for _, fallback := range op.Otherwise {
		if err := r.run(fallback); errors.Is(err, rootfs.ErrUnrestricted) {
			return err
		} else if err != nil {
			madeUp = false
			break
		}
	}
	if report && op.Required && !madeUp {
		return fmt.Errorf("%s%w%s", op.Context, err, op.Advice)
	}
	return nil
}

func (r *runner) do(op *model.Operation) error {
	switch op.Action {
	case model.MountTmpfs, model.MaskProc:
		return r.dirs.mount(op)
	case model.Seal:
		return r.dirs.seal(op.Path)
	case model.Mkdir:
		return r.mkdir(op.Path, *op.Owner)
	case model.Chown:
		return r.root.Chown(op.Path, op.Found, *op.Owner)
	case model.Chmod:
		return r.root.Chmod(op.Path, op.Owner.Mode)
	case model.Mknod, model.MakeLink, model.Remove, model.WriteFile:
		return r.changeName(op)
	case model.Bind, model.BindOurs, model.BindShared:
		return r.bind(op)
	case model.CopyFromHost, model.CopyFromImage:
		return r.copyDir(op)
	case model.AllowDevices:
		return r.awaitCgroup(op)
	case model.CheckDevice:
		return checkDevice(op)
	case model.JoinCache:
		return r.joinCache(op)
	case model.WriteReport:
		return r.writeReport(op)
	case model.Warn:
		r.Warn(op.Warning, "%s%s", op.Context, op.Advice)
		return nil
	}
	return fmt.Errorf("%s %s: that is no operation in a container", op.Action, op.Path)
}
