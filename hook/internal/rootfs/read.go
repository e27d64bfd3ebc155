package rootfs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/hook/internal/model"
)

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

// Stat describes the file that a path leads to. A missing file is no error.
//
// Until the first change through the Root, it looks at a path only once, as a
// plan asks about the same few directories many times. A change still resolves its
// path, and checks its place, anew.
func (r *Root) Stat(unsafePath string) (model.FileInfo, error) {
	unsafePath = clean(unsafePath)
	if tooLong(unsafePath) {
		return model.FileInfo{}, pathError("find", unsafePath, unix.ENAMETOOLONG)
	}
	info, err := r.stat(unsafePath)
	return info, pathError("find", unsafePath, err)
}

// Forget makes Stat and Readlink look at each path again, after a change that did not go through the Root.
func (r *Root) Forget() {
	clear(r.seen)
	clear(r.links)
}

// maxSeen bounds the memory that an image's variables can make Stat and Readlink keep.
const maxSeen = 512

func (r *Root) stat(unsafePath string) (model.FileInfo, error) {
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

func (r *Root) describe(unsafePath string) (model.FileInfo, error) {
	h, err := r.resolve(unsafePath)
	if err != nil {
		return model.FileInfo{}, err
	}
	defer h.close()
	info := model.FileInfo{
		Exists: true, Path: unsafePath, Real: h.real, Place: r.placeOf(h),
		Type: model.FileType(h.mode & unix.S_IFMT), Ownership: model.Ownership{UID: h.uid, GID: h.gid, Mode: h.mode &^ unix.S_IFMT}, ID: h.id(), Size: h.size,
	}
	if !info.Place.Own() {
		flags := h.statfs().Flags
		info.NoExec, info.ReadOnly = flags&unix.ST_NOEXEC != 0, flags&unix.ST_RDONLY != 0 || h.sealed
	}
	return info, nil
}

// read opens a file of the given type and passes it to use. In a volume, both
// the walk and the open are the process's, so we read nothing that it could not.
func (r *Root) read(unsafePath string, kind uint32, use func(f *os.File, size int64) error) error {
	unsafePath = clean(unsafePath)
	var attempt func(asUser bool) error
	attempt = func(asUser bool) error {
		h, err := r.resolve(unsafePath)
		if err != nil {
			return err
		}
		defer h.close()
		switch place := r.placeOf(h); {
		case place == model.Kernel:
			return ErrForeign
		case h.mode&unix.S_IFMT != kind && kind == unix.S_IFDIR:
			return unix.ENOTDIR
		case h.mode&unix.S_IFMT != kind:
			return errors.New("not a regular file")
		case !place.Own() && !asUser:
			return r.AsUser(func() error { return attempt(true) })
		}
		f, err := h.reopen()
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

// List returns up to limit names in a directory, sorted.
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

// MountsBelow is always false, as the runtime has made all its mounts.
func (r *Root) MountsBelow(string) bool { return false }

// Readlink returns the target of a link, or "" if the path is not a link. It keeps its answers as long as Stat does.
func (r *Root) Readlink(unsafePath string) string {
	target, known := r.links[unsafePath]
	if !known || r.seen == nil {
		if target = r.readlink(clean(unsafePath)); len(r.links) < maxSeen {
			r.links[unsafePath] = target
		}
	}
	return target
}

func (r *Root) readlink(unsafePath string) string {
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
	if !r.placeOf(dir).Own() && r.placeOf(dir) != model.Scratch {
		return ""
	}
	target, _ := dir.readlink(path.Base(unsafePath))
	return target
}
