package rootfs

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"path"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/hook/internal/model"
)

// Mounts are made with mount(2) on a descriptor's link in /proc, and not with the
// newer mount calls. It is as safe, and works on every kernel.

// tmpfsSource is the source of each tmpfs that we mount, by which mountinfo shows them.
const tmpfsSource = "gpuhook"

// MountTmpfs mounts a new tmpfs on a directory, which it creates if need be. The
// tmpfs allows exec, and counts as Ours from then on.
func (r *Root) MountTmpfs(unsafePath string, size int64) (*Dir, error) {
	target, err := r.mkdirAll(unsafePath, func(p model.Place) bool { return p == model.Layer || p == model.Dev })
	if err != nil {
		return nil, err
	}
	defer target.Close()
	return r.mountTmpfs(target.h, target.name, size, func() (handle, error) { return r.resolve(target.name) })
}

// MountTmpfs is Root.MountTmpfs for a new directory in d.
func (d *Dir) MountTmpfs(name string, size int64) (*Dir, error) {
	target, err := d.Sub(name)
	if err != nil {
		return nil, err
	}
	defer target.Close()
	return d.root.mountTmpfs(target.h, target.name, size, func() (handle, error) { return d.h.child(name) })
}

// Reserve makes a tmpfs of ours Reserved.
func (d *Dir) Reserve() { d.root.places[d.h.mount] = model.Reserved }

func (r *Root) mountTmpfs(target handle, name string, size int64, reopen func() (handle, error)) (*Dir, error) {
	// mount(2) gives no descriptor, so the path must be walked again. The random
	// inode limit proves that the walk reached this mount and no other.
	inodes := 1<<20 + rand.Uint64N(1<<20)
	options := fmt.Sprintf("mode=755,size=%d,nr_inodes=%d", size, inodes)
	const flags = unix.MS_NOSUID | unix.MS_NODEV
	err := error(unix.EINVAL)
	if r.options.Label != "" {
		err = unix.Mount(tmpfsSource, target.path(), "tmpfs", flags, options+",context="+strconv.Quote(r.options.Label))
	}
	// Engines pass a label even where SELinux is off, and the kernel then refuses it.
	if errors.Is(err, unix.EINVAL) && (r.options.Label == "" || !selinuxEnabled()) {
		err = unix.Mount(tmpfsSource, target.path(), "tmpfs", flags, options)
	}
	if err != nil {
		return nil, pathError("mount tmpfs on", name, err)
	}
	h, err := reopen()
	if err != nil {
		return nil, pathError("mount tmpfs on", name, err)
	}
	if st := h.statfs(); h.mount == target.mount || st.Type != unix.TMPFS_MAGIC || st.Files != inodes {
		h.close()
		return nil, pathError("mount tmpfs on", name, errMoved)
	}
	r.places[h.mount] = model.Ours
	return &Dir{root: r, h: h, name: name}, nil
}

var errMoved = errors.New("the folder was moved meanwhile")

func selinuxEnabled() bool {
	var st unix.Statfs_t
	//nolint:forbidigo // The host's /sys, outside the root.
	return unix.Statfs("/sys/fs/selinux", &st) == nil && uint32(st.Type) == unix.SELINUX_MAGIC
}

// MaskProcDriver mounts a tmpfs on /proc/driver/nvidia. It returns nil where
// OpenProcDriver does.
func (r *Root) MaskProcDriver(size int64) (*Dir, error) {
	target, err := r.OpenProcDriver()
	if target == nil {
		return nil, err
	}
	defer target.Close()
	return r.mountTmpfs(target.h, target.name, size, r.walkProcDriver)
}

// OpenProcDriver opens /proc/driver/nvidia, to mask it or a file in it. It is
// the one place that we reach in /proc, and follows no link. It returns nil if
// the container has no such directory, or has the host's /proc.
func (r *Root) OpenProcDriver() (*Dir, error) {
	const name = "/proc/driver/nvidia"
	r.seen = nil
	h, err := r.walkProcDriver()
	if errors.Is(err, unix.ENOENT) || errors.Is(err, ErrForeign) {
		return nil, nil
	}
	if err != nil {
		return nil, pathError("mask", name, err)
	}
	if !h.isDir() || r.fromHost(h.device) {
		h.close()
		return nil, nil
	}
	return &Dir{root: r, h: h, name: name}, nil
}

func (r *Root) walkProcDriver() (handle, error) {
	h, err := r.openRuntimeMount("/proc", "proc")
	for _, part := range []string{"driver", "nvidia"} {
		if err != nil {
			break
		}
		parent := h
		h, err = parent.child(part)
		parent.close()
	}
	return h, err
}

// Seal makes a tmpfs of ours read-only. Mounts in it keep their own flags.
func (d *Dir) Seal() error {
	err := unix.Mount("", d.h.path(), "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV, "")
	return pathError("make read-only", d.name, err)
}

// Sub opens a directory in d, which it creates if need be. It follows no link.
func (d *Dir) Sub(name string) (*Dir, error) {
	h, err := mkdir(d.h, name, 0o755)
	if err == nil && (!h.isDir() || h.mount != d.h.mount) {
		h.close()
		err = unix.ENOTDIR
	}
	if name = path.Join(d.name, name); err != nil {
		return nil, pathError("create folder", name, err)
	}
	return &Dir{root: d.root, h: h, name: name}, nil
}

var mountFlags = map[model.Access]uintptr{
	model.ReadExecute:      unix.MS_RDONLY | unix.MS_NODEV,
	model.ReadWrite:        unix.MS_NOEXEC | unix.MS_NODEV,
	model.ReadWriteExecute: unix.MS_NODEV,
	// A device can be written through a read-only mount, but the host node's mode cannot be changed.
	model.UseDevice: unix.MS_RDONLY | unix.MS_NOEXEC,
}

// Bind mounts a host file or directory on a name in d. The source must never be
// one that the image chooses. A missing name is created, except that no empty
// file is ever left in the image.
//
// A bind's source must be opened in the container's mount namespace, so its path is
// walked here. If the caller has checked a file, the path must still lead to that one.
func (d *Dir) Bind(name, source string, kind model.Access, checked *model.FileID) error {
	access, flags := mountFlags[kind], 0
	// Others than root can write beside a writable source, and could swap in a link.
	if kind == model.ReadWrite || checked != nil {
		flags = unix.O_NOFOLLOW
	}
	from, err := openOnHost(source, flags)
	if err == nil {
		defer from.close()
		switch fileType := from.mode & unix.S_IFMT; {
		case fileType == unix.S_IFLNK:
			err = unix.ELOOP
		case checked != nil && from.id() != *checked:
			err = errMoved
		case fileType == unix.S_IFSOCK:
			// Connecting needs no writable mount, on which root could change the host socket's owner and mode.
			err = d.bind(name, from, access|unix.MS_RDONLY)
		default:
			err = d.bind(name, from, access)
		}
	}
	return pathError("bind "+source+" on", path.Join(d.name, name), err)
}

// BindFrom mounts a name in a tmpfs of ours on a name in d.
func (d *Dir) BindFrom(name string, source *Dir, sourceName string, kind model.Access) error {
	from, err := source.h.child(sourceName)
	if err == nil {
		err = d.bind(name, from, mountFlags[kind])
		from.close()
	}
	return pathError("bind "+path.Join(source.name, sourceName)+" on", path.Join(d.name, name), err)
}

func (d *Dir) bind(name string, from handle, access uintptr) error {
	var err error
	switch {
	case from.isDir():
		err = unix.Mkdirat(d.h.fd, name, 0o755)
	case d.root.placeOf(d.h) != model.Layer:
		err = unix.Mknodat(d.h.fd, name, unix.S_IFREG|0o644, 0)
	}
	if err != nil && !errors.Is(err, unix.EEXIST) && !errors.Is(err, unix.EROFS) {
		return err
	}
	target, err := d.h.child(name)
	if err != nil {
		return err
	}
	defer target.close()
	switch kind := target.mode & unix.S_IFMT; {
	case target.mount != d.h.mount:
		return ErrForeign
	case kind != unix.S_IFDIR && kind != unix.S_IFREG:
		return errors.New("a link or special file has that name")
	case kind == unix.S_IFDIR && !target.isEmpty(): // Our own earlier work may have filled it.
		return errors.New("that would hide the files in it")
	}
	if err := unix.Mount(from.path(), target.path(), "", unix.MS_BIND, ""); err != nil {
		return err
	}
	if err := d.restrict(name, from, access); err != nil {
		// The descriptor is on the covered file, but unmounting steps to the top.
		if undo := unix.Unmount(target.path(), unix.MNT_DETACH); undo != nil {
			return fmt.Errorf("%w: %w", ErrUnrestricted, err)
		}
		return err
	}
	return nil
}

// ErrUnrestricted means that a bind mount is in place without its flags. The
// container must not start, however little that mount matters.
var ErrUnrestricted = errors.New("the mount could be neither restricted nor removed")

// restrict sets the flags of a new bind mount, which takes a second call.
func (d *Dir) restrict(name string, from handle, access uintptr) error {
	mounted, err := d.h.child(name)
	if err != nil {
		return err
	}
	defer mounted.close()
	if mounted.mount == d.h.mount || mounted.device != from.device || mounted.inode != from.inode {
		return errMoved
	}
	if err := restrictMount(mounted, access); err != nil {
		return err
	}
	if d.root.places[from.mount] == model.Ours {
		d.root.places[mounted.mount] = model.Ours
	}
	return nil
}

// restrictMount adds to the restrictions that a bind has from its source, which
// in a user namespace are locked anyway. It also takes the bind out of its
// source's peer group, through which a mount on top would reach the host.
func restrictMount(mounted handle, access uintptr) error {
	// MOUNT_ATTR_* and MS_* agree on these flags.
	flags := unix.MS_NOSUID | access
	if unix.MountSetattr(mounted.fd, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: uint64(flags), Propagation: unix.MS_PRIVATE}) == nil {
		return nil
	}
	// Before Linux 5.12 it takes two slower calls.
	if err := unix.Mount("", mounted.path(), "", unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	flags |= uintptr(mounted.statfs().Flags) & (unix.MS_RDONLY | unix.MS_NODEV | unix.MS_NOEXEC)
	return unix.Mount("", mounted.path(), "", unix.MS_REMOUNT|unix.MS_BIND|flags, "")
}
