package caches

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/gpuhook/gpuhook/hook/internal/model"
)

// decide sees to it that the process can use a directory, whose links are
// resolved. Whatever exists before the process starts can change what a script
// does, so one that the process could make itself is left to it.
func (p *Planner) decide(w wantedDir, notes *model.Notes) {
	warned := slices.ContainsFunc(p.warned, func(dir string) bool { return model.Within(w.path, dir) })
	if p.decided(w.path) != nil || warned && !w.always {
		return
	}
	warn := func(code, format string, args ...any) {
		if !warned {
			notes.Warn(code, format, args...)
			p.warned = append(p.warned, w.path)
		}
	}
	info, err := p.tree.Image.Stat(w.path)
	switch {
	case err != nil:
		warn("cache-unwritable", "no cache directory (%s): %.300s", w.reason, err.Error())
	case info.Place == model.Kernel || p.tree.InOurDirs(w.path):
		warn("cache-unwritable", "no cache directory at %.200q (%s): that is no place for one", w.path, w.reason)
	case !info.Assumed && info.Type != model.TypeDirectory:
		warn("cache-unwritable", "no cache directory at %.200q (%s): %.200q is not a directory", w.path, w.reason, info.Path)
	case p.processCanMake(w.path, info):
		if info.NoExec && w.code {
			warn("cache-noexec", "%.200q (%s) is on a noexec mount, so compiled kernels cannot be loaded from it; mount it with exec", w.path, w.reason)
		}
		switch {
		case info.Exists:
			p.dirs = append(p.dirs, directory{path: w.path, reason: w.reason, remedy: usable})
		case w.always:
			p.dirs = append(p.dirs, directory{path: w.path, reason: w.reason, remedy: create, likeParent: p.user.uid == 0})
		}
	default:
		if d, err := p.provide(w, info); err == nil {
			p.dirs = append(p.dirs, d)
		} else if !w.parent || !errors.Is(err, errOnlyInside) {
			warn("cache-unwritable", "user %d cannot write the cache directory %.200q (%s); %v", p.user.uid, w.path, w.reason, err)
		}
	}
}

// processCanMake reports whether the process will be able to write a directory, or to
// make it if it is missing, with no help but what is decided so far.
func (p *Planner) processCanMake(dir string, info model.FileInfo) bool {
	if !info.Exists && slices.ContainsFunc(p.dirs, func(d directory) bool { return model.Within(dir, d.opens) && len(info.Path) <= len(d.opens) }) {
		return true
	}
	// The runtime, if it has yet to run, makes the directories above a mount point for root.
	if !info.Exists && !info.Assumed && p.user.uid != 0 && p.tree.Image.MountsBelow(dir) {
		return false
	}
	return p.tree.Writable(info)
}

// errOnlyInside is why a directory is not provided although those in it can be.
var errOnlyInside = errors.New("mount a writable volume there, or change its owner in the image")

// provide says how to give the process a directory that it could not make or write
// itself. It changes nothing. Its error says what the user can do instead.
func (p *Planner) provide(w wantedDir, info model.FileInfo) (directory, error) {
	t := p.tree
	d := directory{path: w.path, reason: w.reason, owner: p.newOwner(w, info), opens: w.path}
	if info.Place != model.Layer {
		return d, errors.New("change that volume's owner, mode or options")
	}
	if why := p.protected(w.path); why != "" && w.parent && p.protected(w.path+"/cache") == "" {
		return d, errOnlyInside
	} else if why != "" {
		return d, fmt.Errorf("gpuhook does not open it, as it %s; choose another directory", why)
	}
	above := info
	if info.Exists {
		above = t.Stat(path.Dir(w.path))
	}
	switch {
	case !t.Permits(above, model.Search):
		return d, errors.New("it lies in a directory that is closed to that user")
	case t.Image.MountsBelow(w.path), info.Exists && !t.Empty(w.path) && (t.ReadOnlyRoot() || !p.holdsOnlyKernelCache(w.path)):
		return d, errOnlyInside
	case t.ReadOnlyRoot():
		if p.facts.Settings.CacheTmpfsSize == 0 || t.ReportDir == "" || !t.CanMountOn(w.path) {
			return d, errors.New("mount a writable volume there")
		}
		d.remedy, d.likeParent = mountTmpfs, t.Process.OverridesModes
	// A writable root never gets a tmpfs, since what is written there belongs in the layer.
	case info.Exists:
		d.remedy, d.found = chown, info.ID
	case t.Dangles(w.path, info):
		return d, errors.New("a link on the way leads nowhere")
	default:
		d.remedy = create
		for !w.temporary && path.Dir(d.opens) != info.Path && p.protected(path.Dir(d.opens)) == "" {
			d.opens = path.Dir(d.opens)
		}
	}
	return d, nil
}

// newOwner says whose a directory becomes that the process could not write.
func (p *Planner) newOwner(w wantedDir, info model.FileInfo) model.Ownership {
	t := p.tree
	o, exists := t.Process.User.WithMode(0o755), t.IDs.Has(info.Ownership)
	switch {
	case w.temporary:
		o = t.Process.Root.WithMode(model.Sticky | 0o777)
	case t.Process.OverridesModes && exists:
		o = t.Above(info.Path)
	case info.Exists:
		// A group that could write the directory still can.
		if o.Mode = info.Mode | 0o700; info.Mode&0o020 != 0 && exists {
			o.GID = info.GID
		}
	}
	return o
}

// holdsOnlyKernelCache reports whether a directory is PyTorch's, with nothing in it
// but the empty kernel cache that an earlier step of a build got as another user.
func (p *Planner) holdsOnlyKernelCache(dir string) bool {
	names, _ := p.tree.Image.List(dir, 2)
	return path.Base(dir) == "torch" && slices.Equal(names, []string{"kernels"}) && p.tree.Empty(dir+"/kernels")
}

// resolve returns a path without its links, also those that lead to nothing, so that no
// link gets a directory past the checks on its name. Stat has the answer unless a link dangles.
func (p *Planner) resolve(file string) string {
	info := p.tree.Stat(file)
	if info.Real != "" && !info.Exists && p.tree.Dangles(file, info) {
		file = p.tree.Follow(file)
		info = p.tree.Stat(file)
	}
	if info.Real == "" {
		return file
	}
	return path.Join(info.Real, strings.TrimPrefix(file, info.Path))
}
