package layout

import (
	"path"
	"slices"

	"github.com/gpuhook/gpuhook/hook/internal/model"
)

// tmpfsSize leaves room for the largest loader cache. Only what is written takes memory.
const tmpfsSize = 2 * MaxLoaderCache

// AsRoot returns the ownership of a file that belongs to the container's root.
func (l *Layout) AsRoot(mode uint32) *model.Ownership { return new(l.Process.Root.WithMode(mode)) }

// Above returns the ownership of a directory, or of the nearest one above it that
// exists or is planned. The mode is that for a new directory in it, whose owner may
// always write, although / and /root are not writable in some images.
func (l *Layout) Above(dir string) model.Ownership {
	info := l.Stat(dir)
	o := info.Ownership
	if info.Assumed {
		o = l.Process.User.WithMode(0o755)
	}
	for ; len(dir) > len(info.Path) && dir != "/"; dir = path.Dir(dir) {
		if op := l.planned[dir]; op != nil && op.Action == model.Mkdir {
			o = *op.Owner
			break
		}
	}
	return o.WithMode(o.Mode&(model.Sticky|0o777) | 0o700)
}

// Inherited returns the ownership for a new directory, and for the files in it,
// that are made like the directory above. An image that has given /usr/local to
// a user expects to find all of it so.
func (l *Layout) Inherited(dir string) (directory, file model.Ownership) {
	switch above := l.Above(dir); {
	// The container has no such owner. The process gets only a directory that it could have made itself.
	case !l.IDs.Has(above) && l.Permits(l.Stat(dir), model.Write|model.Search):
		return l.Process.User.WithMode(above.Mode), *l.AsRoot(0o644)
	case !l.IDs.Has(above):
		return *l.AsRoot(0o755), *l.AsRoot(0o644)
	case above.Mode&model.Sticky != 0:
		return above, above.WithMode(0o644)
	default: // Whoever may replace a file may also write it.
		return above, above.WithMode(0o644 | above.Mode&0o022)
	}
}

// Link returns the operation for a link. Only one in DriverDir is required.
func (l *Layout) Link(file, target, reason string) model.Operation {
	op := model.Operation{Action: model.MakeLink, Path: file, Target: target, Owner: l.AsRoot(0o777), Role: model.RoleLink, Reason: reason}
	if op.Required = model.Within(file, l.DriverDir); op.Required {
		return op
	}
	if op.Warning = "link"; l.Stat(path.Dir(file)).Place == model.Scratch {
		op.AsProcess, op.Owner = true, new(l.Process.User.WithMode(0o777))
	}
	return op
}

// Add plans an operation that creates a name. Any directory that is missing above it is made for the container's root.
func (l *Layout) Add(op model.Operation) {
	l.Mkdir(path.Dir(op.Path), l.Process.Root.WithMode(0o755))
	l.push(l.listFor(op.Path), op)
}

// Append plans an operation as it is, after all that are planned so far.
func (l *Layout) Append(op model.Operation) { l.push(&l.rest, op) }

func (l *Layout) listFor(file string) *[]*model.Operation {
	if model.Within(file, l.DriverDir) {
		return &l.inDriverDir
	}
	return &l.rest
}

func (l *Layout) push(list *[]*model.Operation, op model.Operation) {
	*list = append(*list, &op)
	switch op.Action {
	case model.MakeLink, model.WriteFile, model.Bind, model.BindOurs:
		name := path.Base(op.Path)
		l.planned[op.Path], l.plannedNames[name] = &op, append(l.plannedNames[name], op.Path)
	case model.Mkdir:
		// It also makes the directories above.
		for dir := op.Path; dir != "/" && l.missing(dir); dir = path.Dir(dir) {
			l.planned[dir] = &op
		}
	}
}

// missing reports whether a directory neither exists nor is planned. Any runtime makes /dev.
func (l *Layout) missing(dir string) bool {
	return l.planned[dir] == nil && dir != "/dev" && !l.hasTmpfs(dir) && (model.Within(dir, l.DriverDir) || !l.Exists(dir))
}

// Mkdir plans a directory in a place of our own, unless it exists or is planned. If it
// cannot be made, the operation that needs it reports that.
func (l *Layout) Mkdir(dir string, o model.Ownership) {
	if l.missing(dir) && (model.Within(dir, l.DriverDir) || l.Stat(dir).Place.Own()) {
		l.push(l.listFor(dir), model.Operation{Action: model.Mkdir, Path: dir, Owner: &o})
	}
}

func (l *Layout) hasTmpfs(dir string) bool {
	return slices.ContainsFunc(l.tmpfs, func(op *model.Operation) bool { return op.Path == dir })
}

// MountTmpfs plans a tmpfs, once. It is mounted before all else, and made read-only after all else.
func (l *Layout) MountTmpfs(op model.Operation) {
	if !l.hasTmpfs(op.Path) {
		op.Action, op.Size, op.Owner = model.MountTmpfs, tmpfsSize, l.AsRoot(0o755)
		l.tmpfs = append(l.tmpfs, &op)
	}
}

// Operations returns what is planned so far, in the order in which it runs.
func (l *Layout) Operations() []*model.Operation {
	return slices.Concat(l.tmpfs, l.inDriverDir, l.rest)
}

// Seal plans the last operations, which make each tmpfs read-only.
func (l *Layout) Seal() {
	for _, op := range l.tmpfs {
		l.Append(model.Operation{Action: model.Seal, Path: op.Path, OnFailure: model.OnFailure{Required: true}})
	}
}
