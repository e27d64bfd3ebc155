package caches

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/gpuhook/gpuhook/hook/internal/model"
)

// wantedDir is a directory that tools write to.
type wantedDir struct {
	path, reason string
	// code is set if compiled code is loaded from it.
	code bool
	// always is set if it is made even where the process could make it itself.
	always bool
	// parent is set if it only holds tools' directories, as ~/.cache does. Where
	// it cannot be provided, each of those still can be.
	parent bool
	// temporary is set for a temporary directory, which every user may write.
	temporary bool
}

// wantedDirs lists the directories that the tools will use. One may be listed
// several times: merge makes one entry of those.
func (p *Planner) wantedDirs() []wantedDir {
	all, base := p.request.CacheAll, p.cacheHome()
	home := p.tree.Stat(p.user.home)
	homeless := !home.Exists && !home.Assumed || !p.tree.Writable(home)

	var wanted []wantedDir
	moved := map[string]bool{}
	for _, t := range &tools {
		name, kernels := cmp.Or(t.shared, t.variable), t.shared == torchKernels
		switch value := p.tree.Getenv(t.variable); {
		case moved[name] && !all: // An earlier variable of the same tool outranks this one.
		case path.IsAbs(value):
			dir := path.Join(value, t.below)
			wanted = append(wanted, wantedDir{path: dir, reason: t.variable, code: t.code, always: all || kernels && p.needsKernelCache(dir)})
			moved[name] = true
		case value != "":
			p.notes.Skip("cache", "%s=%.100q is not an absolute path", t.variable, value)
			moved[name] = true
		}
		dir := p.toolDefault(t)
		if dir == "" || moved[name] && !all {
			continue
		}
		top := wantedDir{path: base, reason: "the base of most caches", code: t.code, always: all, parent: true}
		if below, ok := strings.CutPrefix(t.usual, inHome); ok {
			first, _, _ := strings.Cut(below, "/")
			if inHome := path.Join(p.user.home, first); inHome != base {
				top.path, top.reason, top.always = inHome, "tools write there in HOME", all && homeless
			}
		}
		own := wantedDir{path: dir, reason: "the default of " + t.variable, code: t.code}
		if kernels {
			own.reason = "PyTorch's kernel cache"
			own.always = all || path.IsAbs(p.tree.Getenv("XDG_CACHE_HOME")) && !p.tree.Exists(base) && p.needsKernelCache(dir)
			wanted = append(wanted, wantedDir{path: path.Dir(dir), reason: "PyTorch's caches", parent: true})
		}
		wanted = append(wanted, top, own)
	}
	return wanted
}

// needsKernelCache reports whether to make PyTorch's kernel cache, for which
// PyTorch makes neither PYTORCH_KERNEL_CACHE_PATH nor XDG_CACHE_HOME itself.
//
// It is left out where a script is likely to take it for something else: in an
// empty volume, which entry points fill at their first run, and for root in a
// missing home, which a later useradd -m would then not give to its user.
func (p *Planner) needsKernelCache(dir string) bool {
	if p.tree.Getenv("USE_PYTORCH_KERNEL_CACHE") == "0" {
		return false
	}
	if above := p.tree.Stat(dir); !above.Exists && above.Place == model.Volume && p.tree.Empty(above.Path) {
		p.notes.Skip("cache", "PyTorch's kernel cache %.200q is not made, as %.200q is an empty volume", dir, above.Path)
		return false
	}
	home := p.user.home
	if below, ok := strings.CutPrefix(dir, "/home/"); ok {
		name, _, _ := strings.Cut(below, "/")
		home = "/home/" + name
	}
	if p.user.uid == 0 && home != "/root" && model.Within(dir, home) && !p.tree.Exists(home) {
		p.notes.Skip("cache", "PyTorch's kernel cache %.200q is not made, as the home %.200q does not exist yet", dir, home)
		return false
	}
	return true
}

// merge resolves each directory's links, makes one entry of those that
// are the same directory, and puts a directory before those in it.
func (p *Planner) merge(wanted []wantedDir) []wantedDir {
	var merged []wantedDir
	for _, w := range wanted {
		w.path = p.resolve(w.path)
		i := slices.IndexFunc(merged, func(m wantedDir) bool { return m.path == w.path })
		if i < 0 {
			merged = append(merged, w)
			continue
		}
		m := &merged[i]
		m.code, m.always, m.parent = m.code || w.code, m.always || w.always, m.parent && w.parent
	}
	slices.SortFunc(merged, func(a, b wantedDir) int { return cmp.Compare(a.path, b.path) })
	return merged
}
