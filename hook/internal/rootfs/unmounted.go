package rootfs

import (
	"io"
	"path"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/internal/symlink"
)

// Unmounted is the model.Image of a container on whose root the runtime has mounted
// nothing yet. It reports a path that will lead into one of the spec's mounts as a
// missing file there, also if the image's links take it there. So the shim, which
// sees this, and the hook, which sees a Root, decide alike.
type Unmounted struct {
	root   *Root
	mounts []specs.Mount
	// mountAt has the index of the last mount on each mount point, whose links are resolved.
	mountAt map[string]int
}

// OpenUnmounted opens a root for reading.
func OpenUnmounted(dir string, mounts []specs.Mount) (*Unmounted, error) {
	root, err := Open(dir, Options{})
	if err != nil {
		return nil, err
	}
	u := &Unmounted{root: root, mounts: mounts, mountAt: map[string]int{}}
	// Like the runtime, this resolves each destination with the earlier mounts in place.
	for i, m := range mounts {
		u.mountAt[u.follow(m.Destination)] = i
	}
	return u, nil
}

// Close releases the root.
func (u *Unmounted) Close() { u.root.Close() }

func (u *Unmounted) follow(unsafePath string) string {
	return symlink.Follow(clean(unsafePath), u.readlink)
}

// readlink takes a path with no link before its last name. A mount hides the image's links.
func (u *Unmounted) readlink(file string) string {
	if u.mountOver(file) >= 0 {
		return ""
	}
	return u.root.Readlink(file)
}

// mountOver returns the index of the mount that will hold a path which has no link in it, or -1.
func (u *Unmounted) mountOver(file string) int {
	last := -1
	for dir := file; ; dir = path.Dir(dir) {
		if i, mounted := u.mountAt[dir]; mounted {
			last = max(last, i)
		}
		if dir == "/" || tooLong(dir) {
			return last
		}
	}
}

// Stat is Root.Stat, but under a mount its answer is assumed from the spec.
func (u *Unmounted) Stat(unsafePath string) (model.FileInfo, error) {
	file := u.follow(unsafePath)
	i := u.mountOver(file)
	if i < 0 {
		return u.root.Stat(unsafePath)
	}
	m := u.mounts[i]
	info := model.FileInfo{Path: clean(unsafePath), Real: file, Assumed: true, ReadOnly: slices.Contains(m.Options, "ro")}
	for _, option := range m.Options {
		if option == "exec" || option == "noexec" {
			info.NoExec = option == "noexec"
		}
	}
	switch m.Type {
	case "proc", "sysfs", "cgroup", "cgroup2", "devpts", "mqueue":
		info.Place = model.Kernel
	case "tmpfs":
		info.Place = model.Scratch
		if clean(m.Destination) == "/dev" && model.Within(file, "/dev") {
			info.Place = model.Dev
		}
	}
	return info, nil
}

// visible returns an error for a path that a mount will hide.
func (u *Unmounted) visible(unsafePath string) error {
	if u.mountOver(u.follow(unsafePath)) >= 0 {
		return pathError("read", unsafePath, ErrForeign)
	}
	return nil
}

// ReadFile is Root.ReadFile.
func (u *Unmounted) ReadFile(unsafePath string, limit int64) ([]byte, error) {
	if err := u.visible(unsafePath); err != nil {
		return nil, err
	}
	return u.root.ReadFile(unsafePath, limit)
}

// ReadAt is Root.ReadAt.
func (u *Unmounted) ReadAt(unsafePath string, use func(io.ReaderAt) error) error {
	if err := u.visible(unsafePath); err != nil {
		return err
	}
	return u.root.ReadAt(unsafePath, use)
}

// List is Root.List.
func (u *Unmounted) List(unsafePath string, limit int) ([]string, error) {
	if err := u.visible(unsafePath); err != nil {
		return nil, err
	}
	return u.root.List(unsafePath, limit)
}

// Readlink is Root.Readlink.
func (u *Unmounted) Readlink(unsafePath string) string {
	return u.readlink(path.Join(u.follow(path.Dir(clean(unsafePath))), path.Base(unsafePath)))
}

// MountsBelow reports whether the runtime will mount something on or under a path.
func (u *Unmounted) MountsBelow(unsafePath string) bool {
	dir := u.follow(unsafePath)
	for mountPoint := range u.mountAt {
		if model.Within(mountPoint, dir) {
			return true
		}
	}
	return false
}

// UserAccess never knows, as only the hook can take the process's credentials.
func (u *Unmounted) UserAccess(string, uint32) (allowed, known bool) { return false, false }

// ReadOnly is Root.ReadOnly.
func (u *Unmounted) ReadOnly() bool { return u.root.ReadOnly() }
