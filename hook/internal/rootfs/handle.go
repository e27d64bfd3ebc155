package rootfs

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/hook/internal/model"
)

// handle is an O_PATH descriptor, which opens nothing: a FIFO does not block
// and a device's driver is not called.
type handle struct {
	fd       int
	mount    uint64
	device   uint64
	inode    uint64
	mode     uint32
	uid, gid uint32
	size     int64
	rdev     uint64
	// sealed is set in a part of a volume that the runtime will make read-only.
	sealed bool
	// real is the file's path with no link in it. Only resolve sets it.
	real string
}

// openOnHost opens a path that the engine or the host's settings have given, and never the image.
func openOnHost(file string, flags int) (handle, error) {
	//nolint:forbidigo // It lies outside the root, or is the root.
	fd, err := unix.Open(file, unix.O_PATH|unix.O_CLOEXEC|flags, 0)
	if err != nil {
		return handle{}, err
	}
	return newHandle(fd)
}

// newHandle takes ownership of fd.
func newHandle(fd int) (handle, error) {
	var sx unix.Statx_t
	const wanted = unix.STATX_TYPE | unix.STATX_MODE | unix.STATX_UID | unix.STATX_GID | unix.STATX_SIZE | unix.STATX_INO | unix.STATX_MNT_ID
	if unix.Statx(fd, "", unix.AT_EMPTY_PATH, wanted, &sx) == nil && sx.Mask&unix.STATX_MNT_ID != 0 {
		return handle{
			fd: fd, mount: sx.Mnt_id, device: unix.Mkdev(sx.Dev_major, sx.Dev_minor), inode: sx.Ino, mode: uint32(sx.Mode),
			uid: sx.Uid, gid: sx.Gid, size: int64(sx.Size), rdev: unix.Mkdev(sx.Rdev_major, sx.Rdev_minor),
		}, nil
	}
	// Before Linux 5.8, only /proc knows a descriptor's mount.
	var st unix.Stat_t
	mount, err := mountFromProc(fd)
	if err == nil {
		err = unix.Fstat(fd, &st)
	}
	if err != nil {
		_ = unix.Close(fd)
		return handle{}, err
	}
	return handle{fd: fd, mount: mount, device: st.Dev, inode: st.Ino, mode: st.Mode, uid: st.Uid, gid: st.Gid, size: st.Size, rdev: st.Rdev}, nil
}

func mountFromProc(fd int) (uint64, error) {
	var info []byte
	read := func() (err error) {
		//nolint:forbidigo // The host's /proc, outside the root.
		info, err = os.ReadFile("/proc/self/fdinfo/" + strconv.Itoa(fd))
		return err
	}
	err := read()
	// Old kernels show that file only to root, and we may be acting as the container's user.
	if errors.Is(err, unix.EACCES) {
		err = withCapabilities(read)
	}
	if err != nil {
		return 0, err
	}
	for line := range bytes.Lines(info) {
		if id, ok := bytes.CutPrefix(line, []byte("mnt_id:")); ok {
			return strconv.ParseUint(string(bytes.TrimSpace(id)), 10, 64)
		}
	}
	return 0, errors.New("the kernel does not report mount ids")
}

// hostDevice returns the file system of a host path from the spec.
//
//nolint:forbidigo // A volume's source, outside the root.
func hostDevice(source string) (uint64, bool) {
	// DONT_SYNC keeps a network file system from asking its server.
	var sx unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, source, unix.AT_STATX_DONT_SYNC, 0, &sx) == nil {
		return unix.Mkdev(sx.Dev_major, sx.Dev_minor), true
	}
	var st unix.Stat_t
	err := unix.Stat(source, &st)
	return st.Dev, err == nil
}

func (h handle) close() { _ = unix.Close(h.fd) }

func (h handle) id() model.FileID { return model.FileID{Device: h.device, Inode: h.inode} }

func (h handle) isDir() bool { return h.mode&unix.S_IFMT == unix.S_IFDIR }

// path names the very file that h is on, for calls that take no descriptor.
func (h handle) path() string { return "/proc/self/fd/" + strconv.Itoa(h.fd) }

// child opens one name in a directory. It follows no link, but does cross into a mount.
func (h handle) child(name string) (handle, error) {
	if name == ".." || strings.Contains(name, "/") {
		return handle{}, fmt.Errorf("%q is not a file name", name)
	}
	fd, err := unix.Openat(h.fd, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return handle{}, err
	}
	return newHandle(fd)
}

// readlink reads a link in a directory, or with no name, the link that h is on.
func (h handle) readlink(name string) (string, error) {
	var buf [unix.PathMax]byte
	n, err := unix.Readlinkat(h.fd, name, buf[:])
	return string(buf[:max(n, 0)]), err
}

// isEmpty reports whether h is on a directory that holds nothing.
func (h handle) isEmpty() bool {
	f, err := h.reopen()
	if err != nil {
		return false
	}
	defer f.Close()
	_, err = f.Readdirnames(1)
	return errors.Is(err, io.EOF)
}

// statfs returns zeros if it fails, which reads as an ordinary volume.
func (h handle) statfs() unix.Statfs_t {
	var st unix.Statfs_t
	_ = unix.Fstatfs(h.fd, &st)
	return st
}

// reopen opens the file for reading. The caller has checked its type. O_NONBLOCK
// keeps a lease on the file from holding the start up.
func (h handle) reopen() (*os.File, error) {
	//nolint:forbidigo // A descriptor's own link.
	f, err := os.OpenFile(h.path(), os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	return f, errors.Unwrap(err)
}
