package rootfs

import (
	"errors"
	"path"

	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/hook/internal/model"
)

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

// AsOwner runs f, and what that creates as the container's root gets this owner and
// group instead. Files are created with their owner, since a change afterwards could
// hit another file that was swapped in.
func (r *Root) AsOwner(o model.Ownership, f func() error) error {
	root := r.options.Owner
	if root == nil || root.UID == o.UID && root.GID == o.GID {
		return f()
	}
	// While f runs, any other change of credentials comes back to these.
	r.options.Owner = &Credentials{UID: o.UID, GID: o.GID, Capabilities: AllCapabilities}
	return r.as(r.options.Owner, root, f)
}

// Mkdir creates what is missing of a directory with an ownership, and leaves what
// exists as it is. In a volume it does only what the process could do itself.
func (r *Root) Mkdir(unsafePath string, o model.Ownership) error {
	unsafePath = clean(unsafePath)
	r.seen = nil
	h, missing, err := r.nearest(unsafePath)
	for ; err == nil && len(missing) > 0; missing = missing[1:] {
		parent := h
		create := func() (err error) {
			h, err = mkdir(parent, missing[0], o.Mode)
			return err
		}
		switch place, user := r.placeOf(parent), r.options.User; {
		case place.Own():
			err = r.AsOwner(o, create)
		case !place.IsVolume():
			err = ErrForeign
		case parent.sealed:
			err = unix.EROFS
		case user == nil || user.UID == o.UID && user.GID == o.GID:
			err = r.AsUser(create)
		case r.options.SwitchesUser:
			err = r.as(&Credentials{UID: o.UID, GID: o.GID}, r.options.Owner, create)
		default:
			err = ErrForeign
		}
		parent.close()
	}
	if err == nil {
		if !h.isDir() {
			err = unix.ENOTDIR
		}
		h.close()
	}
	return pathError("create folder", unsafePath, err)
}

// Mkdir creates a directory in d.
func (d *Dir) Mkdir(name string, mode uint32) error {
	h, err := mkdir(d.h, name, mode)
	if err == nil {
		h.close()
	}
	return pathError("create folder", path.Join(d.name, name), err)
}

// Chown gives a directory of the image's another ownership. It must still be
// the file that was checked, whatever has happened to its path since.
func (r *Root) Chown(unsafePath string, checked model.FileID, o model.Ownership) error {
	r.seen = nil
	h, err := r.resolve(clean(unsafePath))
	if err != nil {
		return pathError("change owner of", unsafePath, err)
	}
	defer h.close()
	switch {
	case r.placeOf(h) != model.Layer:
		err = ErrForeign
	case !h.isDir() || h.id() != checked:
		err = errMoved
	default:
		err = unix.Fchownat(h.fd, "", int(o.UID), int(o.GID), unix.AT_EMPTY_PATH)
	}
	if err == nil && h.mode&0o7777 != o.Mode {
		//nolint:forbidigo // A descriptor's own link.
		err = unix.Chmod(h.path(), o.Mode)
	}
	return pathError("change owner of", unsafePath, err)
}
