package hook

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/gpuhook/gpuhook/hook/internal/rootfs"
)

// wantedCache is a directory that tools write to.
type wantedCache struct {
	dir, reason string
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

// wantedCaches lists the directories that the tools will use. One may be listed
// several times: mergedCaches makes one entry of those.
func (p *planner) wantedCaches() []wantedCache {
	all, base := p.Request.CacheAll, p.cacheHome()
	home := p.stat(p.image.home)
	homeless := !home.Exists && !home.Assumed || !p.writable(home)

	var wanted []wantedCache
	moved := map[string]bool{}
	for _, t := range &cacheTools {
		name, kernels := cmp.Or(t.shared, t.variable), t.shared == torchKernels
		switch value := p.getenv(t.variable); {
		case moved[name] && !all: // An earlier variable of the same tool outranks this one.
		case path.IsAbs(value):
			dir := path.Join(value, t.below)
			wanted = append(wanted, wantedCache{dir: dir, reason: t.variable, code: t.code, always: all || kernels && p.needsKernelCache(dir)})
			moved[name] = true
		case value != "":
			p.skip("cache", "%s=%.100q is not an absolute path", t.variable, value)
			moved[name] = true
		}
		dir := p.toolDefault(t)
		if dir == "" || moved[name] && !all {
			continue
		}
		top := wantedCache{dir: base, reason: "the base of most caches", code: t.code, always: all, parent: true}
		if below, ok := strings.CutPrefix(t.usual, inHome); ok {
			first, _, _ := strings.Cut(below, "/")
			if inHome := path.Join(p.image.home, first); inHome != base {
				top.dir, top.reason, top.always = inHome, "tools write there in HOME", all && homeless
			}
		}
		own := wantedCache{dir: dir, reason: "the default of " + t.variable, code: t.code}
		if kernels {
			own.reason = "PyTorch's kernel cache"
			own.always = all || path.IsAbs(p.getenv("XDG_CACHE_HOME")) && !p.exists(base) && p.needsKernelCache(dir)
			wanted = append(wanted, wantedCache{dir: path.Dir(dir), reason: "PyTorch's caches", parent: true})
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
func (p *planner) needsKernelCache(dir string) bool {
	if p.getenv("USE_PYTORCH_KERNEL_CACHE") == "0" {
		return false
	}
	if above := p.stat(dir); !above.Exists && above.Place == rootfs.Volume && p.root.Empty(above.Path) {
		p.skip("cache", "PyTorch's kernel cache %.200q is not made, as %.200q is an empty volume", dir, above.Path)
		return false
	}
	home := p.image.home
	if below, ok := strings.CutPrefix(dir, "/home/"); ok {
		name, _, _ := strings.Cut(below, "/")
		home = "/home/" + name
	}
	if p.bundle.Config.Process.User.UID == 0 && home != "/root" && rootfs.Within(dir, home) && !p.exists(home) {
		p.skip("cache", "PyTorch's kernel cache %.200q is not made, as the home %.200q does not exist yet", dir, home)
		return false
	}
	return true
}

// mergedCaches resolves each directory's links, makes one entry of those that
// are the same directory, and puts a directory before those in it.
func (p *planner) mergedCaches(wanted []wantedCache) []wantedCache {
	var merged []wantedCache
	for _, w := range wanted {
		w.dir = p.resolved(w.dir)
		i := slices.IndexFunc(merged, func(m wantedCache) bool { return m.dir == w.dir })
		if i < 0 {
			merged = append(merged, w)
			continue
		}
		m := &merged[i]
		m.code, m.always, m.parent = m.code || w.code, m.always || w.always, m.parent && w.parent
	}
	slices.SortFunc(merged, func(a, b wantedCache) int { return cmp.Compare(a.dir, b.dir) })
	return merged
}
