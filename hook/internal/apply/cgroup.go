package apply

import (
	"errors"
	"fmt"
	"os"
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
	linux := c.Bundle.Config.Linux
	// The runtime may have run before the links in /dev/char were made, by this hook or by that of a
	// container which starts at the same time. It ran after config.json was written, so it saw any older link.
	links, noLinks := os.Stat("/dev/char")                                 //nolint:forbidigo // The host's.
	config, unknown := os.Stat(filepath.Join(c.Bundle.Dir, "config.json")) //nolint:forbidigo // The engine's.
	newLinks := c.NewLinks || noLinks == nil && (unknown != nil || !links.ModTime().Before(config.ModTime()))
	cgroup := devcgroup.Container{PID: c.PID, Inside: c.Inside, CgroupsPath: linux.CgroupsPath, Rules: linux.Resources.Devices, NewLinks: newLinks}
	return cgroup.Grant(op.Devices)
}

func checkDevice(op *model.Operation) error {
	//nolint:forbidigo // The host's node.
	if errors.Is(Outside(func() error { return unix.Access(op.Source, unix.R_OK) }), unix.EPERM) {
		return fmt.Errorf("the device cgroup denies %s", op.Path)
	}
	return nil
}
