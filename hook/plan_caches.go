package hook

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/hook/internal/rootfs"
)

// wantedCache is a folder that tools write to.
type wantedCache struct {
	dir, reason string
	// leaves are the folders in it that tools use. If the folder holds files of
	// the image's and cannot be written, each is provided on its own.
	leaves []string
	// code is set if compiled code is loaded from it.
	code bool
}

// cacheAbove describes the folder that holds the usual ones with those prefixes.
func cacheAbove(dir, reason string, prefixes ...string) wantedCache {
	w := wantedCache{dir: dir, reason: reason}
	for _, prefix := range prefixes {
		for _, t := range &cacheTools {
			if below, ok := strings.CutPrefix(t.usual, prefix); ok {
				leaf, _, _ := strings.Cut(below, "/")
				w.leaves, w.code = append(w.leaves, leaf), w.code || t.code
			}
		}
	}
	return w
}

func (p *planner) wantedCaches() []wantedCache {
	base, home := p.cacheHome(), p.image.home
	wanted := []wantedCache{
		cacheAbove(base, "the base of most caches", inCacheHome, inHome+".cache/"),
		// PyTorch does not create what lies above its kernel cache.
		{path.Join(base, "torch/kernels"), "PyTorch's kernel cache", nil, false},
	}
	info := p.stat(home)
	homeless := !info.Exists && !info.Assumed || !p.writable(info)
	for _, t := range cacheTools {
		if below, ok := strings.CutPrefix(t.usual, inHome); ok && homeless {
			top, _, _ := strings.Cut(below, "/")
			wanted = append(wanted, cacheAbove(path.Join(home, top), "HOME is not writable", inHome+top+"/"))
		}
		switch value := p.bundle.Getenv(t.variable); {
		case path.IsAbs(value):
			wanted = append(wanted, wantedCache{path.Join(value, t.below), t.variable, nil, t.code})
		case value != "":
			p.skip("cache", "%s=%.100q is not an absolute path", t.variable, value)
		}
	}
	return wanted
}

// sortedCaches puts a folder before those in it.
func sortedCaches(wanted []wantedCache) []wantedCache {
	slices.SortStableFunc(wanted, func(a, b wantedCache) int { return cmp.Compare(a.dir, b.dir) })
	return wanted
}

func (p *planner) planCaches() {
	if p.Request.SharedCache != "" {
		var err error
		if p.shared, err = p.chooseSharedCache(); err != nil {
			p.warnPrivate(err)
		}
	}
	if p.shared != nil {
		p.planSharedCaches(p.wantedCaches())
	} else {
		for _, w := range sortedCaches(p.wantedCaches()) {
			p.planCache(w)
		}
	}
	p.checkInductorCache()
}

func (p *planner) plansCache(dir string) bool {
	return slices.ContainsFunc(p.Caches, func(c Cache) bool { return c.Path == dir })
}

func (p *planner) planCache(w wantedCache) {
	plan := func(action string) {
		p.Caches = append(p.Caches, Cache{Path: w.dir, Action: action, Reason: w.reason})
	}
	if p.plansCache(w.dir) {
		return
	}
	for _, c := range p.Caches {
		if c.Action == cacheTmpfs && rootfs.Within(w.dir, c.Path) {
			plan(cacheCreate)
			return
		}
	}
	info, err := p.root.Stat(w.dir)
	switch {
	case err != nil:
		p.warn("cache-unwritable", "no cache folder (%s): %.300s", w.reason, err.Error())
	case info.Place == rootfs.Kernel || p.inOurFolders(w.dir):
		p.warn("cache-unwritable", "no cache folder at %.200q (%s): that is no place for one", w.dir, w.reason)
	case !info.Assumed && info.Mode&unix.S_IFMT != unix.S_IFDIR:
		p.warn("cache-unwritable", "no cache folder at %.200q (%s): %.200q is not a folder", w.dir, w.reason, info.Path)
	case info.Place != rootfs.Image:
		p.planVolumeCache(w, info, plan)
	case info.Exists && p.writable(info):
		plan(cacheExists)
	case !info.Exists && !p.readOnlyRoot() && !p.root.MountsBelow(w.dir):
		plan(cacheCreate)
	case p.host.Settings.Cache.TmpfsSize.Bytes > 0 && p.reportDir != "" && p.makeMountPoint(w.dir):
		plan(cacheTmpfs)
	case len(w.leaves) > 0 && (p.root.MountsBelow(w.dir) || info.Exists && !p.root.Empty(w.dir)):
		for _, leaf := range w.leaves {
			p.planCache(wantedCache{path.Join(w.dir, leaf), w.reason, nil, w.code})
		}
	default:
		p.warnUnwritable(w, "mount a writable volume there")
	}
}

// planVolumeCache leaves it to the kernel, and the process's own rights,
// whether a folder can be made in a volume.
func (p *planner) planVolumeCache(w wantedCache, info rootfs.Info, plan func(string)) {
	if info.NoExec && w.code {
		p.warn("cache-noexec", "%.200q (%s) is on a noexec mount, so compiled kernels cannot be loaded from it; mount it with exec", w.dir, w.reason)
	}
	switch {
	case !p.writable(info):
		p.warnUnwritable(w, "change that volume's owner, mode or options")
	case info.Exists:
		plan(cacheExists)
	default:
		plan(cacheCreate)
	}
}

func (p *planner) warnUnwritable(w wantedCache, fix string) {
	p.warn("cache-unwritable", "user %d cannot write the cache folder %.200q (%s); %s", p.bundle.Config.Process.User.UID, w.dir, w.reason, fix)
}

// tempDirProblem says why TorchInductor cannot use its default folder, which
// is in the temporary one, or returns "".
func (p *planner) tempDirProblem() (dir, problem string) {
	dir = p.absolute(cmp.Or(p.bundle.Getenv("TMPDIR"), "/tmp"))
	switch info := p.stat(dir); {
	case p.bundle.Getenv("TORCHINDUCTOR_CACHE_DIR") != "":
	case info.NoExec:
		problem = "on a noexec mount"
	case info.ReadOnly || info.Place == rootfs.Image && p.readOnlyRoot():
		problem = "read-only"
	}
	return dir, problem
}

func (p *planner) checkInductorCache() {
	dir, problem := p.tempDirProblem()
	if problem == "" {
		return
	}
	if p.editsSpec {
		p.planCache(wantedCache{p.inductorCache(), "TORCHINDUCTOR_CACHE_DIR", nil, true})
		return
	}
	code := "cache-unwritable"
	if strings.Contains(problem, "noexec") {
		code = "cache-noexec"
	}
	p.warn(code, "torch.compile keeps its code in %.200q, which is %s; set TORCHINDUCTOR_CACHE_DIR=%.200s, as the shim would",
		dir, problem, p.inductorCache())
}

func (p *planner) inductorCache() string { return p.cacheHome() + "/torchinductor" }
