package apply

import (
	"encoding/json"
	"errors"
	"path"

	"github.com/gpuhook/gpuhook/hook/internal/model"
)

func (r *runner) mkdir(dir string, o model.Ownership) error {
	if !r.dirs.isPrivate(dir) {
		return r.root.Mkdir(dir, o)
	}
	parent, err := r.dirs.open(path.Dir(dir))
	if err != nil {
		return err
	}
	return r.root.AsOwner(o, func() error { return parent.Mkdir(path.Base(dir), o.Mode) })
}

// changeName makes or removes a node, a link or a file.
func (r *runner) changeName(op *model.Operation) error {
	if op.AsProcess {
		return r.root.LinkInScratch(op.Path, op.Target)
	}
	dir, err := r.dirs.open(path.Dir(op.Path))
	switch name := path.Base(op.Path); {
	case err != nil:
		return err
	case op.Action == model.Remove:
		return dir.Remove(name)
	case op.Action == model.Mknod:
		return dir.Mknod(name, op.Device, *op.Owner)
	case op.Action == model.MakeLink:
		return r.root.AsOwner(*op.Owner, func() error { return dir.Link(name, op.Target) })
	default:
		return r.root.AsOwner(*op.Owner, func() error { return dir.WriteFile(name, op.Content, op.Owner.Mode) })
	}
}

func (r *runner) bind(op *model.Operation) error {
	dir, err := r.dirs.open(path.Dir(op.Path))
	if err != nil {
		return err
	}
	if !r.dirs.isPrivate(op.Path) {
		defer r.dirs.forgetOthers()
	}
	name := path.Base(op.Path)
	switch op.Action {
	case model.BindShared:
		return r.bindShared(op, dir, name)
	case model.BindOurs:
		source, err := r.dirs.open(path.Dir(op.Source))
		if err != nil {
			return err
		}
		return dir.BindFrom(name, source, path.Base(op.Source), op.Access)
	default:
		return dir.Bind(name, op.Source, op.Access, nil)
	}
}

// writeReport describes the start as it has gone so far.
func (r *runner) writeReport(op *model.Operation) error {
	dir, err := r.dirs.open(op.Path)
	if err != nil {
		return err
	}
	report, details := model.NewReport(r.plan, r.Done, r.Warnings)
	// Strings and numbers always encode.
	short, _ := json.MarshalIndent(report, "", "  ")
	long, _ := json.Marshal(details)
	return errors.Join(dir.AddFile(model.ReportName, append(short, '\n'), op.Owner.Mode), dir.AddFile(model.DetailsName, long, op.Owner.Mode))
}
