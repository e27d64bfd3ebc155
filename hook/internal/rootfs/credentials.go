package rootfs

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// Credentials decide what a thread may do to files. The ids are as the
// caller's user namespace numbers them.
type Credentials struct {
	UID, GID uint32
	Groups   []uint32
	// Capabilities has a bit for each capability to use, of those that we hold.
	Capabilities uint64
}

// AllCapabilities is the value of Credentials.Capabilities that drops none.
const AllCapabilities = ^uint64(0)

// assume makes these the calling thread's credentials for file access. The
// real and effective ids stay, so the thread can change back.
func (c *Credentials) assume() error {
	if c == nil {
		return nil
	}
	if err := c.set(); err != nil {
		return fmt.Errorf("act as user %d:%d: %w", c.UID, c.GID, err)
	}
	return nil
}

func (c *Credentials) set() error {
	if err := useCapabilities(AllCapabilities); err != nil {
		return err
	}
	groups := make([]int, len(c.Groups))
	for i, gid := range c.Groups {
		groups[i] = int(gid)
	}
	// unix.Setgroups is the bare system call, so it changes this thread alone. A
	// rootless namespace may forbid it; the process then keeps these groups too.
	if err := unix.Setgroups(groups); err != nil && !errors.Is(err, unix.EPERM) {
		return err
	}
	// These two calls report no failure, only the previous id.
	_, _ = unix.SetfsgidRetGid(int(c.GID))
	_, _ = unix.SetfsuidRetUid(int(c.UID))
	gid, _ := unix.SetfsgidRetGid(-1)
	uid, _ := unix.SetfsuidRetUid(-1)
	if uint32(uid) != c.UID || uint32(gid) != c.GID {
		return unix.EPERM
	}
	return useCapabilities(c.Capabilities)
}

func useCapabilities(mask uint64) error {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return err
	}
	sets[0].Effective = sets[0].Permitted & uint32(mask)
	sets[1].Effective = sets[1].Permitted & uint32(mask>>32)
	return unix.Capset(&header, &sets[0])
}

// withCapabilities runs f with all the capabilities that we hold.
func withCapabilities(f func() error) error {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var before [2]unix.CapUserData
	if err := unix.Capget(&header, &before[0]); err != nil {
		return err
	}
	if err := useCapabilities(AllCapabilities); err != nil {
		return err
	}
	return errors.Join(f(), unix.Capset(&header, &before[0]))
}

// AsUser runs f with no more rights than the container's process has.
func (r *Root) AsUser(f func() error) error {
	if r.isUser {
		return f()
	}
	r.isUser = true
	defer func() { r.isUser = false }()
	return r.as(r.options.User, r.options.Owner, f)
}

// as runs f with some credentials, and leaves the thread with those of owner.
func (r *Root) as(c, owner *Credentials, f func() error) error {
	err := c.assume()
	if err == nil {
		err = f()
	}
	r.options.Owner = owner
	if stuck := owner.assume(); stuck != nil {
		return stuck
	}
	return err
}
