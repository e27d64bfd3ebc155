package apply

import (
	"path"

	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/hook/internal/rootfs"
)

// directories keeps the descriptors of the directories that the operations work in.
type directories struct {
	root *rootfs.Root
	// ours holds each tmpfs that we mounted, and the directories in the private ones.
	ours map[string]*rootfs.Dir
	// private lists each tmpfs that is reached from its own descriptor and never from
	// the root, so that no link of the image's has a say in it.
	private []string
	// others holds those that were reached from the root. A mount may cover any of them.
	others map[string]*rootfs.Dir
}

func newDirectories(root *rootfs.Root) directories {
	return directories{root: root, ours: map[string]*rootfs.Dir{}, others: map[string]*rootfs.Dir{}}
}

func (d *directories) isPrivate(file string) bool {
	for _, tmpfs := range d.private {
		if model.Within(file, tmpfs) {
			return true
		}
	}
	return false
}

// open returns a directory in a place of our own. Planned directories are made by operations
// before this, so it makes one only if that failed, and then returns the cause.
func (d *directories) open(name string) (dir *rootfs.Dir, err error) {
	switch {
	case d.ours[name] != nil:
		return d.ours[name], nil
	case d.others[name] != nil:
		return d.others[name], nil
	case d.isPrivate(name):
		if dir, err = d.open(path.Dir(name)); err == nil {
			dir, err = dir.Sub(path.Base(name))
		}
		if err == nil {
			d.ours[name] = dir
		}
		return dir, err
	case name == model.ProcDriverDir:
		if dir, err = d.root.OpenProcDriver(); dir == nil && err == nil {
			err = errNotNeeded
		}
	default:
		dir, err = d.root.MkdirAll(name)
	}
	if err == nil {
		d.others[name] = dir
	}
	return dir, err
}

// mount mounts a tmpfs, unless we have done so already.
func (d *directories) mount(op *model.Operation) (err error) {
	var mounted *rootfs.Dir
	switch {
	case d.ours[op.Path] != nil:
		return nil
	case op.Action == model.MaskProc:
		if mounted, err = d.root.MaskProcDriver(op.Size); mounted == nil && err == nil {
			err = errNotNeeded
		}
	case d.isPrivate(op.Path):
		if mounted, err = d.open(path.Dir(op.Path)); err == nil {
			mounted, err = mounted.MountTmpfs(path.Base(op.Path), op.Size)
		}
	default:
		mounted, err = d.root.MountTmpfs(op.Path, op.Size)
	}
	if err != nil {
		return err
	}
	d.forgetOthers()
	if d.ours[op.Path] = mounted; op.Reserve || op.Action == model.MaskProc {
		mounted.Reserve()
		d.private = append(d.private, op.Path)
	}
	return nil
}

func (d *directories) seal(name string) error {
	if d.ours[name] == nil {
		return errNotNeeded
	}
	return d.ours[name].Seal()
}

func (d *directories) forgetOthers() {
	for _, dir := range d.others {
		dir.Close()
	}
	clear(d.others)
}

func (d *directories) close() {
	d.forgetOthers()
	for _, dir := range d.ours {
		dir.Close()
	}
}
