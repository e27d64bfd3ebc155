package rootfs

import (
	"errors"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/hook/internal/model"
)

// Dir is a directory that was resolved once, and in which we may create files.
type Dir struct {
	root *Root
	h    handle
	name string
}

// Close releases the handle.
func (d *Dir) Close() { d.h.close() }

// MkdirAll opens a directory in a place of our own, and creates what is missing
// of it for the container's root.
func (r *Root) MkdirAll(unsafePath string) (*Dir, error) {
	return r.mkdirAll(unsafePath, model.Place.Own)
}

// mkdirAll creates directories only where allowed says so. A link to nothing is an
// error: following it would create a path that we never checked.
func (r *Root) mkdirAll(unsafePath string, allowed func(model.Place) bool) (*Dir, error) {
	unsafePath = clean(unsafePath)
	r.seen = nil
	h, missing, err := r.nearest(unsafePath)
	for err == nil {
		switch {
		case !h.isDir():
			err = unix.ENOTDIR
		case !allowed(r.placeOf(h)):
			err = ErrForeign
		case h.sealed:
			err = unix.EROFS
		case len(missing) == 0:
			return &Dir{root: r, h: h, name: unsafePath}, nil
		}
		parent := h
		if err == nil {
			h, err = mkdir(parent, missing[0], 0o755)
			missing = missing[1:]
		}
		parent.close()
	}
	return nil, pathError("create folder", unsafePath, err)
}

func mkdir(parent handle, name string, mode uint32) (handle, error) {
	if err := unix.Mkdirat(parent.fd, name, mode); err != nil && !errors.Is(err, unix.EEXIST) {
		return handle{}, err
	}
	return parent.child(name)
}

// LinkInScratch makes a symbolic link in a scratch volume, with no more than the process's rights.
func (r *Root) LinkInScratch(unsafePath, target string) error {
	return r.AsUser(func() error {
		dir, err := r.mkdirAll(path.Dir(clean(unsafePath)), func(p model.Place) bool { return p == model.Scratch })
		if err != nil {
			return err
		}
		defer dir.Close()
		return dir.Link(path.Base(unsafePath), target)
	})
}

// Link makes a name in the directory a symbolic link, replacing the file or link that is there.
func (d *Dir) Link(name, target string) error {
	err := unix.Symlinkat(target, d.h.fd, name)
	if errors.Is(err, unix.EEXIST) {
		if old, _ := d.h.readlink(name); old == target {
			return nil
		}
		err = d.replace(name, func(temporary string) error { return unix.Symlinkat(target, d.h.fd, temporary) })
	}
	return pathError("create link", path.Join(d.name, name), err)
}

// Remove removes a name that is not a directory.
func (d *Dir) Remove(name string) error {
	return pathError("remove", path.Join(d.name, name), unix.Unlinkat(d.h.fd, name, 0))
}

// WriteFile replaces a name in the directory by rename, so it never writes through
// a link, hard or symbolic, and a reader sees the old file or the new.
func (d *Dir) WriteFile(name string, data []byte, mode uint32) error {
	err := d.replace(name, func(temporary string) error {
		return d.create(temporary, data, mode, func(fd int) { d.keepLabel(name, fd) })
	})
	return pathError("write", path.Join(d.name, name), err)
}

// AddFile creates a file, unless the name is taken. It is quicker than WriteFile,
// but a kill can leave the file empty, so an empty one is replaced.
func (d *Dir) AddFile(name string, data []byte, mode uint32) error {
	create := func(name string) error { return d.create(name, data, mode, func(int) {}) }
	err := create(name)
	if errors.Is(err, unix.EEXIST) {
		var old handle
		if old, err = d.h.child(name); err == nil {
			old.close()
		}
		if err == nil && old.mode&unix.S_IFMT == unix.S_IFREG && old.size == 0 {
			err = d.replace(name, create)
		}
	} else if err != nil {
		_ = unix.Unlinkat(d.h.fd, name, 0)
	}
	return pathError("write", path.Join(d.name, name), err)
}

// create writes a new file, which label sees first.
func (d *Dir) create(name string, data []byte, mode uint32, label func(fd int)) error {
	fd, err := unix.Openat(d.h.fd, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, mode)
	if err != nil {
		return err
	}
	f := os.NewFile(uintptr(fd), name)
	label(fd)
	_, err = f.Write(data)
	if closed := f.Close(); err == nil {
		err = closed
	}
	return errors.Unwrap(err)
}

// keepLabel gives a new file the SELinux label of the one that it will replace.
// Where that fails, the file system has one label for all, or none.
func (d *Dir) keepLabel(name string, fd int) {
	const attribute = "security.selinux"
	old, err := d.h.child(name)
	if err != nil {
		return
	}
	defer old.close()
	if old.mode&unix.S_IFMT != unix.S_IFREG || old.mount != d.h.mount {
		return
	}
	var label [4096]byte
	//nolint:forbidigo // A descriptor's own link.
	if n, err := unix.Getxattr(old.path(), attribute, label[:]); err == nil {
		_ = unix.Fsetxattr(fd, attribute, label[:n], 0)
	}
}

// replace creates a file under a temporary name and renames it. The name is
// fixed, so that the next start clears what a killed one left; the lock keeps
// apart containers that share one rootfs.
func (d *Dir) replace(name string, create func(temporary string) error) error {
	const temporary = ".gpuhook-new"
	if d.root.placeOf(d.h) == model.Layer {
		defer d.lock()()
	}
	err := create(temporary)
	if errors.Is(err, unix.EEXIST) {
		if err = unix.Unlinkat(d.h.fd, temporary, 0); err == nil {
			err = create(temporary)
		}
	}
	if err == nil {
		err = unix.Renameat(d.h.fd, temporary, d.h.fd, name)
	}
	if err != nil {
		_ = unix.Unlinkat(d.h.fd, temporary, 0)
	}
	return err
}

// lock waits only briefly and once, as a process in a shared rootfs can hold the lock for ever.
func (d *Dir) lock() (unlock func()) {
	fd, err := unix.Openat(d.h.fd, ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return func() {}
	}
	for try := 0; errors.Is(unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) && !d.root.lockLost; try++ {
		d.root.lockLost = try == 500
		_ = unix.Nanosleep(&unix.Timespec{Nsec: 1e6}, nil)
	}
	return func() { _ = unix.Close(fd) }
}

// Chmod sets the permission bits of a directory or a device node in a place of our own.
func (r *Root) Chmod(unsafePath string, mode uint32) error {
	r.seen = nil
	h, err := r.resolve(clean(unsafePath))
	if err != nil {
		return pathError("change mode of", unsafePath, err)
	}
	defer h.close()
	switch {
	case !r.placeOf(h).Own():
		err = ErrForeign
	case !h.isDir() && h.mode&unix.S_IFMT != unix.S_IFCHR:
		// A regular file may be hard-linked from a store that images share.
		err = errors.New("not a folder or a device node")
	default:
		//nolint:forbidigo // A descriptor's own link.
		err = unix.Chmod(h.path(), mode&0o777)
	}
	return pathError("change mode of", unsafePath, err)
}

// Mknod creates a device node. One of that name that the runtime made for the
// same device only gets the owner, if that matters; any other file of that name is an error.
func (d *Dir) Mknod(name string, device model.Device, o model.Ownership) error {
	return pathError("create device", path.Join(d.name, name), d.mknod(name, device, o))
}

func (d *Dir) mknod(name string, device model.Device, o model.Ownership) error {
	number := unix.Mkdev(device.Major, device.Minor)
	err := unix.Mknodat(d.h.fd, name, unix.S_IFCHR|o.Mode, int(number))
	existed := errors.Is(err, unix.EEXIST)
	if err != nil && !existed {
		return err
	}
	h, err := d.h.child(name)
	if err != nil {
		return err
	}
	defer h.close()
	switch {
	case h.mode&unix.S_IFMT != unix.S_IFCHR || h.rdev != number:
		return errors.New("another file or device has that name")
	case h.mount != d.h.mount: // The host's own node, bound here.
		return nil
	case existed && h.mode&0o006 == 0o006:
		return nil
	}
	if h.uid != o.UID || h.gid != o.GID {
		if err := unix.Fchownat(h.fd, "", int(o.UID), int(o.GID), unix.AT_EMPTY_PATH); err != nil {
			return err
		}
	}
	return nil
}
