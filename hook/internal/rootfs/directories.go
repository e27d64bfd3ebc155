package rootfs

import (
	"errors"
	"path"

	"golang.org/x/sys/unix"
)

// Ownership is a directory's owner, group and permission bits. The ids are as
// the caller's user namespace numbers them.
type Ownership struct {
	UID, GID, Mode uint32
}

// Inherited returns the ownership of a directory that is made like the one that
// info describes. Its owner may always write, although / and /root are not
// writable in some images.
func (i Info) Inherited() Ownership { return inherited(i.UID, i.GID, i.Mode) }

func inherited(uid, gid, mode uint32) Ownership {
	return Ownership{UID: uid, GID: gid, Mode: mode&(unix.S_ISVTX|0o777) | 0o700}
}

// UserAccess asks the kernel whether the container's process may reach a path
// and use it as mode says, which is a sum of unix.W_OK and the like. Unlike the
// permission bits, the answer includes ACLs and a network file system's rules.
// It is not known before Linux 5.8, or if the Root has no Options.User.
func (r *Root) UserAccess(unsafePath string, mode uint32) (allowed, known bool) {
	if r.options.User == nil {
		return false, false
	}
	err := r.AsUser(func() error {
		h, err := r.resolve(clean(unsafePath))
		if err != nil {
			return err
		}
		defer h.close()
		return unix.Faccessat2(h.fd, "", mode, unix.AT_EMPTY_PATH|unix.AT_EACCESS)
	})
	// A seccomp filter answers EPERM to a call that it does not know.
	return err == nil, !errors.Is(err, unix.ENOSYS) && !errors.Is(err, unix.EPERM)
}

// AsOwner runs f, and what that creates as the container's root gets this owner and group instead.
func (r *Root) AsOwner(uid, gid uint32, f func() error) error {
	root := r.options.Owner
	if root == nil || root.UID == uid && root.GID == gid {
		return f()
	}
	// From inside a user namespace, an owner that it lacks shows only when this fails.
	if other := (&Credentials{UID: uid, GID: gid, Capabilities: AllCapabilities}); other.assume() == nil {
		r.options.Owner = other
	}
	err := r.options.Owner.assume()
	if err == nil {
		err = f()
	}
	r.options.Owner = root
	return errors.Join(err, root.assume())
}

// MkdirForUser creates what is missing of a directory for the container's process.
// In a volume it has only that process's rights. What exists is left as it is.
func (r *Root) MkdirForUser(unsafePath string) error {
	dir, err := r.mkdirAll(unsafePath, Place.Own, r.options.User, 0o755)
	err = errors.Join(err, r.options.Owner.assume())
	if errors.Is(err, ErrForeign) || errors.Is(err, unix.EACCES) {
		err = r.AsUser(func() (err error) {
			dir, err = r.mkdirAll(unsafePath, Place.isUsers, nil, 0o755)
			return err
		})
	}
	if dir != nil {
		dir.Close()
	}
	return err
}

// MkdirLikeParent creates what is missing of a directory with the ownership of
// the nearest one that exists. exists says whether the container has that owner
// and group, and switches whether its process can become them. In a volume, where
// we have only that process's rights, it takes both. Otherwise the directory is
// the process's, with its parent's mode.
func (r *Root) MkdirLikeParent(unsafePath string, exists func(uid, gid uint32) bool, switches bool) error {
	unsafePath = clean(unsafePath)
	r.seen = nil
	h, missing, err := r.nearest(unsafePath)
	for err == nil && len(missing) > 0 {
		parent := h
		h, err = r.mkdirLike(parent, missing[0], exists(parent.uid, parent.gid), switches)
		parent.close()
		missing = missing[1:]
	}
	if err == nil {
		if !h.isDir() {
			err = unix.ENOTDIR
		}
		h.close()
	}
	return pathError("create folder", unsafePath, errors.Join(err, r.options.Owner.assume()))
}

func (r *Root) mkdirLike(parent handle, name string, ownerExists, switches bool) (handle, error) {
	like := inherited(parent.uid, parent.gid, parent.mode)
	owner := &Credentials{UID: like.UID, GID: like.GID}
	place := r.placeOf(parent)
	switch {
	case !parent.isDir():
		return handle{}, unix.ENOTDIR
	case place.Own():
		owner.Capabilities = AllCapabilities
	case !place.isUsers():
		return handle{}, ErrForeign
	case parent.sealed:
		return handle{}, unix.EROFS
	}
	// From inside a user namespace, an owner that it lacks shows only when this fails.
	if ownerExists && (place.Own() || switches) && owner.assume() == nil {
		if h, err := mkdir(parent, name, nil, like.Mode); err == nil || place.Own() {
			return h, err
		}
	}
	if err := r.options.User.assume(); err != nil {
		return handle{}, err
	}
	return mkdir(parent, name, nil, like.Mode)
}

// Mkdir creates a directory in d. It is created with its ownership, since a
// change afterwards could hit another file that was swapped in.
func (d *Dir) Mkdir(name string, o Ownership) error {
	h, err := mkdir(d.h, name, &Credentials{UID: o.UID, GID: o.GID}, o.Mode)
	if err == nil {
		h.close()
	}
	return pathError("create folder", path.Join(d.name, name), errors.Join(err, d.root.options.Owner.assume()))
}

// Chown gives a directory of the image's another ownership. It must still be
// the one that checked describes, whatever has happened to its path since.
func (r *Root) Chown(checked Info, o Ownership) error {
	r.seen = nil
	h, err := r.resolve(checked.Real)
	if err != nil {
		return pathError("change owner of", checked.Real, err)
	}
	defer h.close()
	switch {
	case r.placeOf(h) != Image:
		err = ErrForeign
	case !h.isDir() || h.device != checked.device || h.inode != checked.inode:
		err = errMoved
	default:
		err = unix.Fchownat(h.fd, "", int(o.UID), int(o.GID), unix.AT_EMPTY_PATH)
	}
	if err == nil && h.mode&0o7777 != o.Mode {
		//nolint:forbidigo // A descriptor's own link.
		err = unix.Chmod(h.path(), o.Mode)
	}
	return pathError("change owner of", checked.Real, err)
}
