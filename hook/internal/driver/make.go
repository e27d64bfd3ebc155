package driver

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
)

// An unmadeNode is a node that the host lacks, or has with stale numbers. It
// has the host's own mode and owner, as those of a Node may be changed to suit
// the container.
type unmadeNode struct {
	mode, uid, gid uint32
	// optional marks a node that a container can do without.
	optional bool
	// perRequest marks the node of a MIG capability or an IMEX channel. The
	// others are those that a module always has.
	perRequest bool
}

// Unmade tells whether a node is not on the host until [Changes.MakeNodes] makes it.
func Unmade(n Node) bool { return n.unmade != nil }

// Changes makes nodes and links in the host's /dev, and remembers which are new.
type Changes struct {
	Host Host
	// added has the paths that Undo removes, each after its directory.
	added []string
}

// Undo removes what was added for a container that is not going to start. A
// module's own nodes stay, as any program on the host may be using them by now,
// and so does whatever replaced a stale node or link.
func (c *Changes) Undo() {
	for _, name := range slices.Backward(c.added) {
		_ = os.Remove(name) // A directory stays if another start has put something in it.
	}
	c.added = nil
}

// MakeNodes makes those of nodes that the host lacks. It returns the nodes that
// the host then has, and a Skip for each optional one that could not be made.
func (c *Changes) MakeNodes(nodes []Node) (present []Node, skipped []Skip, err error) {
	if !slices.ContainsFunc(nodes, Unmade) {
		return nodes, nil, nil
	}
	for _, n := range nodes {
		switch err := c.makeNode(n); {
		case err == nil:
			n.unmade = nil
			present = append(present, n)
		case n.unmade.optional:
			skipped = append(skipped, Skip{Name: n.Path, Reason: err.Error(), Warn: true})
		default:
			return nil, nil, err
		}
	}
	return present, skipped, nil
}

func (c *Changes) makeNode(n Node) error {
	u := n.unmade
	if u == nil {
		return nil
	}
	err := c.replace(n.HostPath, u.perRequest, func(temp string) error {
		if err := unix.Mknod(temp, unix.S_IFCHR, int(unix.Mkdev(n.Major, n.Minor))); err != nil {
			return err
		}
		return errors.Join(os.Chown(temp, int(u.uid), int(u.gid)), os.Chmod(temp, fs.FileMode(u.mode)))
	})
	if err != nil {
		return fmt.Errorf("make node %s: %w", n.HostPath, err)
	}
	return nil
}

// LinkDevChar gives each node its /dev/char/MAJOR:MINOR link on the host, and
// tells whether it made any. systemd knows a unit's devices by those names, and
// older runc tells it only of the devices that have one. A link that cannot be
// made is no error, since the hook then tells systemd itself. Only the real root
// user has anything to do.
func (c *Changes) LinkDevChar(nodes []Node) (linked bool) {
	for _, n := range nodes {
		link := c.Host.onSystem("/dev/char", fmt.Sprintf("%d:%d", n.Major, n.Minor))
		var st unix.Stat_t
		if unix.Stat(link, &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFCHR && st.Rdev == unix.Mkdev(n.Major, n.Minor) {
			continue
		}
		if !realRoot() {
			return false
		}
		target, err := filepath.Rel(path.Dir(link), n.HostPath)
		if err == nil && c.replace(link, true, func(temp string) error { return os.Symlink(target, temp) }) == nil {
			linked = true
		}
	}
	return linked
}

// replace puts what create makes at name in one step, so that starts which
// run side by side never see it half done.
func (c *Changes) replace(name string, undoable bool, create func(temp string) error) error {
	dir := path.Dir(name)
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
	_, absent := os.Lstat(name)
	if err == nil {
		err = os.Rename(temp, name)
	}
	if err != nil {
		_ = os.Remove(temp) // It may never have been made.
	} else if undoable && absent != nil {
		c.added = append(c.added, name)
	}
	return err
}
