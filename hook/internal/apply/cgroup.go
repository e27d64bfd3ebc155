package apply

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/hook/internal/devcgroup"
	"github.com/gpuhook/gpuhook/hook/internal/model"
)

// awaitCgroup finishes an AllowDevices, and runs it first if it is not running. Without an
// operation it only waits. If the devices are open and systemd will close them again, that is the operation's warning.
func (r *runner) awaitCgroup(op *model.Operation) (err error) {
	if r.allowed != nil {
		err, r.allowed = <-r.allowed, nil
	} else if op != nil {
		err = Outside(func() error { return allowDevices(r.container, op) })
	}
	if op != nil && errors.Is(err, devcgroup.ErrNotPersistent) {
		r.Warn(op.Warning, "%v", err)
		return nil
	}
	return err
}

// allowDevices must run on a thread that is still the host's.
func allowDevices(c Container, op *model.Operation) error {
	cgroup := devcgroup.Container{PID: c.PID, Inside: c.Inside, Spec: c.Bundle.Config.Linux}
	// The runtime may have run before the links in /dev/char were made, by this hook or by that of a
	// container which starts at the same time. It ran after config.json was written, so it saw any older link.
	var untold error
	if len(op.Listed) > 0 && cgroup.UsesSystemd() && (c.NewLinks || devcgroup.LinksChangedSince(filepath.Join(c.Bundle.Dir, "config.json"))) {
		// systemd goes first, because it answers by rewriting the cgroup's rules.
		untold = cgroup.TellSystemd(op.Listed)
	}
	return cmp.Or(cgroup.Grant(op.Devices), untold)
}

func checkDevice(op *model.Operation) error {
	//nolint:forbidigo // The host's node.
	if errors.Is(Outside(func() error { return unix.Access(op.Source, unix.R_OK) }), unix.EPERM) {
		return fmt.Errorf("the device cgroup denies %s", op.Path)
	}
	return nil
}
