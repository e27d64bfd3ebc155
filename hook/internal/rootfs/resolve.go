package rootfs

import (
	"errors"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/hook/internal/model"
)

const (
	// maxDepth bounds the directories that one path of the container's choosing can make us create.
	maxDepth = 64
	// maxLinks is the kernel's own limit for one path.
	maxLinks = 40
	// maxSteps bounds the names that a Root walks in all, and so the time that
	// an image's links can cost. A usual start takes a few hundred.
	maxSteps = 200_000

	noSymFollow = 0x2000 // ST_NOSYMFOLLOW
)

var errTooManySteps = errors.New("the image's links are longer than the limit of 200000 names in all")

// resolve follows every link in a path, as the container's process would.
func (r *Root) resolve(unsafePath string) (handle, error) {
	switch fd, err := r.openPlain(unsafePath); {
	case err == nil:
		h, err := newHandle(fd)
		h.real = unsafePath
		return h, err
	case errors.Is(err, unix.ENOENT):
		return handle{}, err
	}
	return r.walk(unsafePath)
}

// openPlain opens a path that crosses no link and no mount, as most do, in one
// call. Of its errors, only ENOENT says anything of the file.
func (r *Root) openPlain(unsafePath string) (fd int, err error) {
	if r.noOpenat2 {
		return -1, unix.ENOSYS
	}
	fd, err = unix.Openat2(r.top.fd, unsafePath, &unix.OpenHow{
		Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV,
	})
	r.noOpenat2 = errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM)
	return fd, err
}

// walk resolves a path name by name. openat2 and libraries like it use one set
// of credentials for a whole path, but in a volume each step must be the
// process's, or our warnings would tell it what a closed directory holds.
//
// The kernel is given one name at a time and follows no link. For ".." we go
// back to a descriptor that we hold, so no rename can lead out of the root.
func (r *Root) walk(unsafePath string) (handle, error) {
	trail, names := []handle{r.top}, []string{"/"}
	back := func(length int) {
		for _, h := range trail[length:] {
			h.close()
		}
		trail, names = trail[:length], names[:length]
	}
	defer back(1)
	for rest, links := unsafePath, 0; rest != ""; {
		name, after, more := strings.Cut(rest, "/")
		if rest = after; more && after == "" {
			rest = "." // A final slash asks for a directory.
		}
		switch r.steps++; {
		case r.steps > maxSteps:
			return handle{}, errTooManySteps
		case len(trail) > 4*maxDepth:
			return handle{}, unix.ENAMETOOLONG
		case !trail[len(trail)-1].isDir():
			return handle{}, unix.ENOTDIR
		case name == "" || name == ".":
			continue
		case name == "..":
			back(max(1, len(trail)-1))
			continue
		}
		next, err := r.step(trail, name)
		if err != nil {
			return handle{}, err
		}
		if next.mode&unix.S_IFMT != unix.S_IFLNK {
			trail, names = append(trail, next), append(names, name)
			continue
		}
		target, err := r.targetOf(next)
		next.close()
		if links++; err == nil && links > maxLinks {
			err = unix.ELOOP
		}
		if err != nil {
			return handle{}, err
		}
		if more {
			target += "/"
		}
		if rest = target + rest; path.IsAbs(target) {
			back(1)
		}
	}
	last := trail[len(trail)-1]
	if len(trail) == 1 {
		top, err := last.child(".")
		top.real = "/"
		return top, err
	}
	trail, last.real = trail[:len(trail)-1], path.Join(names...)
	return last, nil
}

// step opens a name in the last directory of a trail that starts at the root.
func (r *Root) step(trail []handle, name string) (next handle, err error) {
	dir := trail[len(trail)-1]
	if !r.placeOf(dir).IsVolume() {
		next, err = dir.child(name)
	} else {
		err = r.AsUser(func() (err error) {
			next, err = dir.child(name)
			return err
		})
	}
	if err != nil || !r.placeOf(next).IsVolume() {
		return next, err
	}
	// The runtime masks paths, and makes them read-only, only after its hooks have run.
	masked, readOnly := r.restrictions()
	if slices.ContainsFunc(trail, masked.has) || masked.has(next) {
		next.close()
		return handle{}, unix.EACCES
	}
	next.sealed = dir.sealed && dir.mount == next.mount || readOnly.has(next)
	return next, nil
}

// targetOf reads a link. Those in /proc mean something else to each reader.
func (r *Root) targetOf(link handle) (string, error) {
	place := r.placeOf(link)
	if place == model.Kernel {
		return "", ErrForeign
	}
	if place != model.Layer && link.statfs().Flags&noSymFollow != 0 {
		return "", unix.ELOOP
	}
	return link.readlink("")
}

// fileSet holds files by mount and inode.
type fileSet map[[2]uint64]bool

func (s fileSet) has(h handle) bool { return s[[2]uint64{h.mount, h.inode}] }

// restrictions resolves the spec's masked and read-only paths, once a volume is met.
func (r *Root) restrictions() (masked, readOnly fileSet) {
	add := func(set fileSet, paths []string) {
		for _, file := range paths {
			if file = clean(file); model.Within(file, "/proc") || model.Within(file, "/sys") {
				continue
			}
			if h, err := r.resolve(file); err == nil {
				set[[2]uint64{h.mount, h.inode}] = true
				h.close()
			}
		}
	}
	if r.masked == nil {
		r.masked, r.readOnly = fileSet{}, fileSet{}
		add(r.readOnly, r.options.ReadOnlyPaths)
		add(r.masked, r.options.MaskedPaths)
	}
	return r.masked, r.readOnly
}

func tooLong(unsafePath string) bool {
	return len(unsafePath) >= unix.PathMax || strings.Count(unsafePath, "/") > maxDepth
}

// nearest resolves the longest part of a clean path that exists, and returns
// the names that are missing below it.
func (r *Root) nearest(unsafePath string) (h handle, missing []string, err error) {
	if tooLong(unsafePath) {
		return handle{}, nil, unix.ENAMETOOLONG
	}
	for found := unsafePath; ; found = path.Dir(found) {
		h, err = r.resolve(found)
		if !errors.Is(err, unix.ENOENT) || found == "/" {
			slices.Reverse(missing)
			return h, missing, err
		}
		missing = append(missing, path.Base(found))
	}
}
