package layout

import (
	"path"
	"slices"

	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/internal/symlink"
)

// Stat describes a file of the image. A path that cannot be followed, such as a
// loop, counts as missing from a volume, where we create nothing.
func (l *Layout) Stat(file string) model.FileInfo {
	info, _ := l.Image.Stat(file)
	return info
}

// Exists reports whether the image has a file.
func (l *Layout) Exists(file string) bool { return l.Stat(file).Exists }

// SameFile reports whether two paths lead to one file of the image.
func (l *Layout) SameFile(a, b string) bool {
	if a == b {
		return true
	}
	first, second := l.Stat(a), l.Stat(b)
	return first.Exists && second.Exists && first.ID == second.ID
}

// Empty reports whether a directory holds nothing, and the runtime will mount nothing in it.
func (l *Layout) Empty(dir string) bool {
	names, err := l.Image.List(dir, 1)
	return err == nil && len(names) == 0 && !l.Image.MountsBelow(dir)
}

// Dangles reports whether a missing path, which info describes, is missing because of a link to nothing.
func (l *Layout) Dangles(file string, info model.FileInfo) bool {
	for path.Dir(file) != info.Path && file != "/" {
		file = path.Dir(file)
	}
	return l.Image.Readlink(file) != ""
}

// Follow returns where a path will lead once the plan is applied, so that two names
// of one file compare equal. It follows the image's links and the planned ones, also those to nothing.
func (l *Layout) Follow(file string) string { return symlink.Follow(file, l.readlink) }

func (l *Layout) readlink(file string) string {
	switch op := l.Planned(file); {
	case op != nil:
		return op.Target
	case model.Within(file, l.DriverDir) && len(l.inDriverDir) > 0:
		return ""
	}
	return l.Image.Readlink(file)
}

// Planned returns the operation that puts a link or a file at a path, or nil. The
// operation may name the same directory by way of a link, as /lib does /usr/lib.
func (l *Layout) Planned(file string) *model.Operation {
	for _, named := range l.plannedNames[path.Base(file)] {
		if named == file || !model.Within(named, l.DriverDir) && symlink.Follow(path.Dir(named), l.Image.Readlink) == path.Dir(file) {
			return l.planned[named]
		}
	}
	return nil
}

// ReadFile reads a file as it will be once the plan is applied.
func (l *Layout) ReadFile(file string, limit int64) ([]byte, error) {
	op := l.planned[file]
	if op != nil && op.Action == model.BindOurs {
		op = l.planned[op.Source]
	}
	if op != nil && op.Action == model.WriteFile {
		return op.Content, nil
	}
	return l.Image.ReadFile(file, limit)
}

// ReadOnlyRoot reports whether the root is read-only now, or will be for the process.
func (l *Layout) ReadOnlyRoot() bool { return l.Image.ReadOnly() || l.Bundle.Config.Root.Readonly }

// Writable reports whether the process will be able to create files in the directory that info describes.
func (l *Layout) Writable(info model.FileInfo) bool {
	if info.ReadOnly || info.Place == model.Layer && l.ReadOnlyRoot() {
		return false
	}
	return info.Assumed || l.Permits(info, model.Write|model.Search)
}

// access is a question to Permits.
type access struct {
	dir  string
	mode uint32
}

// Permits asks the kernel whether the process may use a directory as mode says.
// In a dry run, and before Linux 5.8, it goes by the directory's permission bits.
func (l *Layout) Permits(info model.FileInfo, mode uint32) bool {
	overrides := l.Process.OverridesModes && l.IDs.Has(info.Ownership)
	// We cannot hold a capability in another user namespace, so the kernel would answer as if the process had none.
	if overrides && l.IDs.Mapped() {
		return true
	}
	question := access{info.Path, mode}
	if allowed, asked := l.permitted[question]; asked {
		return allowed
	}
	allowed, known := l.Image.UserAccess(info.Path, mode)
	switch user := l.Process.User; {
	case known:
		l.permitted[question] = allowed
		return allowed
	case overrides:
		return true
	case user.UID == info.UID:
		return info.Mode>>6&mode == mode
	case user.GID == info.GID || slices.Contains(l.Process.Groups, info.GID):
		return info.Mode>>3&mode == mode
	default:
		return info.Mode&mode == mode
	}
}
