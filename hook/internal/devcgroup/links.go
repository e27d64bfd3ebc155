package devcgroup

import (
	"fmt"
	"os"
)

// LinksChangedSince reports whether /dev/char may have gained a link since a
// file was last written.
func LinksChangedSince(file string) bool {
	links, err := os.Stat("/dev/char")
	if err != nil {
		return false
	}
	written, err := os.Stat(file)
	return err != nil || !links.ModTime().Before(written.ModTime())
}

// UsesSystemd reports whether the runtime can have used the systemd cgroup driver.
func (c Container) UsesSystemd() bool { return c.Spec != nil && mayUseSystemd(c.Spec.CgroupsPath) }

// TellSystemd adds devices that the spec allows to the container's scope. Grant
// takes a link in /dev/char as proof that the runtime did so, which is wrong for
// a link that is newer than the cgroup: call this first if there may be one.
// The error wraps [ErrNotPersistent].
func (c Container) TellSystemd(devices []Device) error {
	g, err := c.ownCgroup()
	if err == nil && g != nil && c.Spec.Resources != nil {
		err = tellSystemd(g, c.Spec.Resources.Devices, devices)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrNotPersistent, err)
	}
	return nil
}
