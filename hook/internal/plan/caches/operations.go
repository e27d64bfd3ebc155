package caches

import (
	"fmt"
	"path"
	"strconv"

	"github.com/gpuhook/gpuhook/hook/internal/model"
)

// addOperations turns the decisions into operations, and returns the directories that need none.
func (p *Planner) addOperations() (ready []model.Cache) {
	t := p.tree
	if len(p.shared.dirs) > 0 {
		t.Append(p.joinOperation())
	}
	hasTmpfs := false
	for i, d := range p.dirs {
		private := p.privateOperations(d, strconv.Itoa(i), hasTmpfs)
		s := p.shared.dirAt(d.path)
		if d.remedy == mountTmpfs || d.remedy == noRemedy {
			t.MakeRoomToMount(d.path)
		}
		switch {
		case s != nil:
			p.addShared(s, d, private)
		case d.remedy == usable:
			ready = append(ready, model.Cache{Path: d.path, Action: "exists", Reason: d.reason})
		default:
			hasTmpfs = hasTmpfs || d.remedy == mountTmpfs
			for _, op := range private {
				t.Append(*op)
			}
		}
	}
	return ready
}

// privateOperations returns those that give the process a directory of its own. All the caches
// that are kept in memory share one tmpfs, and so one limit. slot is this one's name there.
func (p *Planner) privateOperations(d directory, slot string, hasTmpfs bool) (ops []*model.Operation) {
	t := p.tree
	onFailure := model.OnFailure{Warning: "cache-unwritable", Context: "no cache directory (" + d.reason + "): "}
	switch d.remedy {
	case noRemedy:
		onFailure.Advice = fmt.Sprintf("%.200q can be neither shared nor private; mount a writable volume there", d.path)
		return []*model.Operation{{Action: model.Warn, Path: d.path, OnFailure: onFailure}}
	case usable:
		return nil
	case create:
		ops = p.mkdirOperations(d, onFailure)
	case chown:
		ops = []*model.Operation{{Action: model.Chown, Path: d.path, Found: d.found, Owner: &d.owner, OnFailure: onFailure}}
	case mountTmpfs:
		tmpfs := t.ReportDir + "/cache"
		if slot = tmpfs + "/" + slot; !hasTmpfs {
			ops = append(ops, &model.Operation{
				Action: model.MountTmpfs, Path: tmpfs, Size: p.facts.Settings.CacheTmpfsSize, Owner: t.AsRoot(0o755),
				Reason: "holds the caches of a read-only root", Needs: t.ReportDir, OnFailure: onFailure,
			})
		}
		ops = append(ops, &model.Operation{Action: model.Mkdir, Path: slot, Owner: &d.owner, Needs: tmpfs, OnFailure: onFailure})
		ops = append(ops, p.mountPointOperations(d)...)
		ops = append(ops, &model.Operation{Action: model.BindOurs, Path: d.path, Source: slot, Access: model.ReadWriteExecute, Needs: slot, OnFailure: onFailure})
	}
	last := ops[len(ops)-1]
	for _, op := range append([]*model.Operation{last}, last.Otherwise...) {
		op.Role, op.Reason = model.RoleCache, d.reason
	}
	return ops
}

// mountPointOperations makes the directory that a cache is mounted on. It stays in the layer, and a
// restart goes by its ownership. If it cannot be made, the mount reports that.
func (p *Planner) mountPointOperations(d directory) []*model.Operation {
	switch {
	case p.tree.Exists(d.path):
		return nil
	case d.remedy == create || d.likeParent:
		return p.mkdirOperations(d, model.OnFailure{})
	}
	return []*model.Operation{{Action: model.Mkdir, Path: d.path, Owner: p.tree.AsRoot(0o755)}}
}

// mkdirOperations returns those that make a directory. The last is for the directory itself.
func (p *Planner) mkdirOperations(d directory, onFailure model.OnFailure) (ops []*model.Operation) {
	t := p.tree
	op := model.Operation{Action: model.Mkdir, Path: d.path, Owner: new(t.Process.User.WithMode(0o755)), OnFailure: onFailure}
	switch {
	case d.likeParent:
		like, inVolume := p.inherited(d.path)
		op.Owner.Mode = like.Mode
		switch {
		case !t.IDs.Has(like) || like == *op.Owner:
		case !inVolume:
			op.Owner = &like
		case t.Process.SwitchesUser:
			// In a volume we have only the process's rights, and as the owner it may have fewer.
			asOwner := op
			asOwner.Owner, asOwner.OnFailure = &like, model.OnFailure{Otherwise: []*model.Operation{&op}}
			return []*model.Operation{&asOwner}
		}
	case d.path == p.tempDir:
		op.Owner = &d.owner
	}
	if above := path.Dir(d.opens); d.remedy == create && d.opens != "" && !t.Exists(above) {
		ops = append(ops, &model.Operation{Action: model.Mkdir, Path: above, Owner: t.AsRoot(0o755)})
	}
	return append(ops, &op)
}

// inherited returns the ownership of a new directory that is like the one above it,
// which may be another of the caches, and reports whether that is a volume.
func (p *Planner) inherited(dir string) (like model.Ownership, inVolume bool) {
	info := p.tree.Stat(dir)
	like = p.tree.Above(dir)
	for above := path.Dir(dir); len(above) >= len(info.Path) && above != "/"; above = path.Dir(above) {
		if d := p.decided(above); d != nil && (d.remedy == mountTmpfs || d.remedy == chown) {
			return d.owner.WithMode(d.owner.Mode&(model.Sticky|0o777) | 0o700), false
		}
	}
	return like, !info.Place.Own() || p.shared.covers(path.Dir(dir))
}
