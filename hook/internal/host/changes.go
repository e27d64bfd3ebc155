package host

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/hook/internal/model"
)

// Changes makes nodes and links in the host's /dev, and remembers which are new.
type Changes struct {
	// Linked is set once a link in /dev/char has been made.
	Linked bool
	// added has the paths that Undo removes, each after its directory.
	added []string
}

// Run carries out a plan's operations on the host, and brings the devices up to date with them. A node
// that the container can do without is dropped if it cannot be made.
func (c *Changes) Run(ops []*model.Operation, devices *model.Devices) error {
	for _, op := range ops {
		if op.Action == model.LinkDevChar {
			c.linkDevChar(op)
			continue
		}
		err := c.makeNode(op)
		if err != nil && op.Required {
			return err
		}
		if delete(devices.Missing, op.Target); err != nil {
			devices.Nodes = slices.DeleteFunc(devices.Nodes, func(n model.Node) bool { return n.Path == op.Target })
			devices.Skipped = append(devices.Skipped, model.Skip{Name: op.Target, Reason: err.Error(), Warn: true})
		}
	}
	return nil
}

// Undo removes what was added for a container that is not going to start. Whatever replaced a stale node or link stays.
func (c *Changes) Undo() {
	for _, name := range slices.Backward(c.added) {
		_ = os.Remove(name) // A directory stays if another start has put something in it.
	}
	c.added = nil
}

func (c *Changes) makeNode(op *model.Operation) error {
	err := c.replace(op, func(temp string) error {
		if err := unix.Mknod(temp, unix.S_IFCHR, int(unix.Mkdev(op.Device.Major, op.Device.Minor))); err != nil {
			return err
		}
		return errors.Join(os.Chown(temp, int(op.Owner.UID), int(op.Owner.GID)), os.Chmod(temp, fs.FileMode(op.Owner.Mode)))
	})
	if err != nil {
		return fmt.Errorf("make node %s: %w", op.Path, err)
	}
	return nil
}

func (c *Changes) linkDevChar(op *model.Operation) {
	if isDevice(op.Path, op.Device) || !isDevice(op.Target, op.Device) {
		return
	}
	target, err := filepath.Rel(path.Dir(op.Path), op.Target)
	if err == nil && c.replace(op, func(temp string) error { return os.Symlink(target, temp) }) == nil {
		c.Linked = true
	}
}

func isDevice(file string, d model.Device) bool {
	var st unix.Stat_t
	return unix.Stat(file, &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFCHR && st.Rdev == unix.Mkdev(d.Major, d.Minor)
}

// replace puts what create makes at an operation's path in one step, so that starts which
// run side by side never see it half done.
func (c *Changes) replace(op *model.Operation, create func(temp string) error) error {
	dir := path.Dir(op.Path)
	if err := os.Mkdir(dir, 0o755); err == nil {
		c.added = append(c.added, dir)
		// The runtime's umask must not hide the directory from other users.
		if err := os.Chmod(dir, 0o755); err != nil {
			return err
		}
	} else if !errors.Is(err, fs.ErrExist) {
		return err
	}
	temp := path.Join(dir, ".gpuhook-"+strconv.FormatUint(rand.Uint64(), 36))
	err := create(temp)
	_, absent := os.Lstat(op.Path)
	if err == nil {
		err = os.Rename(temp, op.Path)
	}
	if err != nil {
		_ = os.Remove(temp) // It may never have been made.
	} else if op.Undo && absent != nil {
		c.added = append(c.added, op.Path)
	}
	return err
}
