package rootfs

import (
	"fmt"
	"path"

	"golang.org/x/sys/unix"
)

// BindFolder mounts a host folder, with access to Everything, on a name in d.
// A bind's source must be opened in the container's mount namespace, so the
// path is walked here, and must lead to the folder that the caller has checked.
func (d *Dir) BindFolder(name, source string, checked *unix.Stat_t) error {
	//nolint:forbidigo // The source is the host's, outside the root.
	fd, err := unix.Open(source, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	var from handle
	if err == nil {
		from, err = newHandle(fd)
	}
	if err == nil {
		defer from.close()
		if err = errMoved; from.device == checked.Dev && from.inode == checked.Ino {
			err = d.bind(name, from, Everything)
		}
	}
	if err != nil {
		return fmt.Errorf("bind %s on %s: %w", source, path.Join(d.name, name), err)
	}
	return nil
}
