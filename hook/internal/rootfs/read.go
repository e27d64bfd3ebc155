package rootfs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Info describes a file, or if it is missing, the nearest folder above it.
type Info struct {
	Exists bool
	// Path is the part of the path that exists, and what the rest describes.
	Path string
	// Real is Path with its links resolved. It is empty if Assumed is set.
	Real     string
	Place    Place
	Mode     uint32
	UID, GID uint32
	Size     int64
	// NoExec and ReadOnly describe the mount, in a volume.
	NoExec, ReadOnly bool
	// Assumed is set under a mount that does not exist yet, where only the
	// place and the mount's options are known.
	Assumed bool

	device, inode uint64
}

// Same reports whether both describe one existing file.
func (i Info) Same(other Info) bool {
	return i.Exists && other.Exists && i.device == other.device && i.inode == other.inode
}

// IsDir reports whether the file exists and is a folder.
func (i Info) IsDir() bool { return i.Exists && i.Mode&unix.S_IFMT == unix.S_IFDIR }

// IsRegular reports whether the file exists and is a regular file.
func (i Info) IsRegular() bool { return i.Exists && i.Mode&unix.S_IFMT == unix.S_IFREG }

func clean(unsafePath string) string {
	if path.IsAbs(unsafePath) {
		return path.Clean(unsafePath) // Unlike Join, it copies no path that is clean already.
	}
	return path.Join("/", unsafePath)
}

func pathError(op, unsafePath string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: unsafePath, Err: err}
}

// Within reports whether a clean path is dir or lies below it.
func Within(file, dir string) bool {
	return strings.HasPrefix(file, dir) && (len(file) == len(dir) || file[len(dir)] == '/')
}

// Stat describes the file that a path leads to. A missing file is no error.
//
// Until the first change through the Root, it looks at a path only once, as a
// plan asks about the same few folders many times. A change still resolves its
// path, and checks its place, anew.
func (r *Root) Stat(unsafePath string) (Info, error) {
	unsafePath = clean(unsafePath)
	if info, ok := r.assume(unsafePath); ok {
		return info, nil
	}
	if tooLong(unsafePath) {
		return Info{}, pathError("find", unsafePath, unix.ENAMETOOLONG)
	}
	info, err := r.stat(unsafePath)
	return info, pathError("find", unsafePath, err)
}

// maxSeen bounds the memory that an image's variables can make Stat keep.
const maxSeen = 512

func (r *Root) stat(unsafePath string) (Info, error) {
	if info, ok := r.seen[unsafePath]; ok {
		return info, nil
	}
	parent := path.Dir(unsafePath)
	if above, ok := r.seen[parent]; ok && !above.Exists {
		return above, nil
	}
	info, err := r.describe(unsafePath)
	if errors.Is(err, unix.ENOENT) && unsafePath != "/" {
		info, err = r.stat(parent)
		info.Exists = false
	}
	if err == nil && r.seen != nil && len(r.seen) < maxSeen {
		r.seen[unsafePath] = info
	}
	return info, err
}

func (r *Root) describe(unsafePath string) (Info, error) {
	h, err := r.resolve(unsafePath)
	if err != nil {
		return Info{}, err
	}
	defer h.close()
	info := Info{Exists: true, Path: unsafePath, Real: h.real, Place: r.placeOf(h), Mode: h.mode, UID: h.uid, GID: h.gid, Size: h.size, device: h.device, inode: h.inode}
	if !info.Place.Own() {
		flags := h.statfs().Flags
		info.NoExec, info.ReadOnly = flags&unix.ST_NOEXEC != 0, flags&unix.ST_RDONLY != 0 || h.sealed
	}
	return info, nil
}

// assume describes a path under a mount that the runtime has yet to make.
func (r *Root) assume(unsafePath string) (Info, bool) {
	for i, destination := range slices.Backward(r.unmounted) {
		if !Within(unsafePath, destination) {
			continue
		}
		m := r.options.Mounts[i]
		info := Info{Path: destination, Assumed: true, ReadOnly: slices.Contains(m.Options, "ro")}
		for _, option := range m.Options {
			if option == "exec" || option == "noexec" {
				info.NoExec = option == "noexec"
			}
		}
		switch m.Type {
		case "proc", "sysfs", "cgroup", "cgroup2", "devpts", "mqueue":
			info.Place = Kernel
		case "tmpfs":
			info.Place = Scratch
			if destination == "/dev" {
				info.Place = Dev
			}
		}
		return info, true
	}
	return Info{}, false
}

// read opens a file of the given type and passes it to use. In a volume, both
// the walk and the open are the process's, so we read nothing that it could not.
func (r *Root) read(unsafePath string, kind uint32, use func(f *os.File, size int64) error) error {
	unsafePath = clean(unsafePath)
	if _, unmounted := r.assume(unsafePath); unmounted {
		return pathError("read", unsafePath, ErrForeign)
	}
	var attempt func(AsUser bool) error
	attempt = func(AsUser bool) error {
		h, err := r.resolve(unsafePath)
		if err != nil {
			return err
		}
		defer h.close()
		switch place := r.placeOf(h); {
		case place == Kernel:
			return ErrForeign
		case h.mode&unix.S_IFMT != kind && kind == unix.S_IFDIR:
			return unix.ENOTDIR
		case h.mode&unix.S_IFMT != kind:
			return errors.New("not a regular file")
		case !place.Own() && !AsUser:
			return r.AsUser(func() error { return attempt(true) })
		}
		f, err := h.reopen(unsafePath)
		if err != nil {
			return err
		}
		defer f.Close()
		return use(f, h.size)
	}
	return pathError("read", unsafePath, attempt(false))
}

// ReadFile reads a regular file of at most limit bytes.
func (r *Root) ReadFile(unsafePath string, limit int64) (data []byte, err error) {
	err = r.read(unsafePath, unix.S_IFREG, func(f *os.File, size int64) error {
		if size > limit {
			return fmt.Errorf("larger than the limit of %d KiB", limit>>10)
		}
		data = make([]byte, size)
		_, err := io.ReadFull(f, data)
		return err
	})
	return data, err
}

// ReadAt passes a regular file to use, which reads the parts that it needs.
func (r *Root) ReadAt(unsafePath string, use func(io.ReaderAt) error) error {
	return r.read(unsafePath, unix.S_IFREG, func(f *os.File, _ int64) error { return use(f) })
}

// List returns up to limit names in a folder, sorted.
func (r *Root) List(unsafePath string, limit int) (names []string, err error) {
	err = r.read(unsafePath, unix.S_IFDIR, func(f *os.File, _ int64) error {
		if names, err = f.Readdirnames(limit); errors.Is(err, io.EOF) {
			return nil
		}
		return err
	})
	slices.Sort(names)
	return names, err
}

// Empty reports whether a folder holds nothing, not even a mount to come.
func (r *Root) Empty(unsafePath string) bool {
	names, err := r.List(unsafePath, 1)
	return err == nil && len(names) == 0 && !r.MountsBelow(unsafePath)
}

// MountsBelow reports whether the runtime has yet to mount something under a path.
func (r *Root) MountsBelow(unsafePath string) bool {
	return slices.ContainsFunc(r.unmounted, func(destination string) bool { return Within(destination, unsafePath) })
}

// Readlink returns the target of a link, or "" if the path is not a link.
func (r *Root) Readlink(unsafePath string) string {
	unsafePath = clean(unsafePath)
	if above, ok := r.seen[path.Dir(unsafePath)]; ok && !above.Exists {
		return ""
	}
	if fd, err := r.openPlain(unsafePath); err == nil {
		_ = unix.Close(fd)
		return ""
	} else if errors.Is(err, unix.ENOENT) {
		return ""
	}
	dir, err := r.resolve(path.Dir(unsafePath))
	if err != nil {
		return ""
	}
	defer dir.close()
	if !r.placeOf(dir).Own() && r.placeOf(dir) != Scratch {
		return ""
	}
	target, _ := dir.readlink(path.Base(unsafePath))
	return target
}
