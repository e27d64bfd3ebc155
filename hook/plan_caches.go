package hook

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/hook/internal/rootfs"
)

// privateCaches is what the planner and the applier know of the cache
// directories, beyond the plan's entries.
type privateCaches struct {
	// work has an entry for each directory that is created, handed over or mounted.
	work map[string]cacheWork
	// opened lists the directories that the process will be able to write only once the plan is applied.
	opened []string
	// warned lists the directories whose warning stands for all that lies in them.
	warned []string
	// tempDir is the temporary directory that the plan provides, if it does.
	tempDir string
}

// cacheWork says whose a cache directory will be.
type cacheWork struct {
	// likeParent is set for root. Many entry points start as root and go on as
	// another user, whom a directory of root's would lock out of its own home.
	likeParent bool
	// forRoot, if set, is a directory above it that must not be the user's.
	forRoot string
	// ownership is for a tmpfs, a directory that is handed over, and a temporary directory.
	ownership rootfs.Ownership
	// found is the directory that is handed over, as the planner saw it.
	found rootfs.Info
}

func (p *planner) planCaches() {
	p.caches = privateCaches{work: map[string]cacheWork{}}
	if p.Request.SharedCache != "" {
		var err error
		if p.shared, err = p.chooseSharedCache(); err != nil {
			p.warnPrivate(err)
		}
	}
	p.planTempDir()
	if p.shared != nil {
		p.planSharedCaches(p.wantedCaches())
	} else {
		for _, w := range p.mergedCaches(p.wantedCaches()) {
			p.planCache(w)
		}
	}
	// A directory is made before those in it.
	slices.SortStableFunc(p.Caches, func(a, b Cache) int { return cmp.Compare(a.Path, b.Path) })
}

func (p *planner) plansCache(dir string) bool {
	return slices.ContainsFunc(p.Caches, func(c Cache) bool { return c.Path == dir })
}

func (p *planner) addCache(w wantedCache, action string, work cacheWork) {
	p.Caches = append(p.Caches, Cache{Path: w.dir, Action: action, Reason: w.reason})
	p.caches.work[w.dir] = work
}

// planCache sees to it that the process can use a directory, whose links are
// resolved. Whatever exists before the process starts can change what a script
// does, so one that the process could make itself is left to it.
func (p *planner) planCache(w wantedCache) {
	warned := slices.ContainsFunc(p.caches.warned, func(dir string) bool { return rootfs.Within(w.dir, dir) })
	if p.plansCache(w.dir) || warned && !w.always {
		return
	}
	warn := func(code, format string, args ...any) {
		if !warned {
			p.warn(code, format, args...)
			p.caches.warned = append(p.caches.warned, w.dir)
		}
	}
	forRoot := p.bundle.Config.Process.User.UID == 0
	info, err := p.root.Stat(w.dir)
	switch {
	case err != nil:
		warn("cache-unwritable", "no cache directory (%s): %.300s", w.reason, err.Error())
	case info.Place == rootfs.Kernel || p.inOurFolders(w.dir):
		warn("cache-unwritable", "no cache directory at %.200q (%s): that is no place for one", w.dir, w.reason)
	case !info.Assumed && info.Mode&unix.S_IFMT != unix.S_IFDIR:
		warn("cache-unwritable", "no cache directory at %.200q (%s): %.200q is not a directory", w.dir, w.reason, info.Path)
	case p.canMake(w.dir, info):
		if info.NoExec && w.code {
			warn("cache-noexec", "%.200q (%s) is on a noexec mount, so compiled kernels cannot be loaded from it; mount it with exec", w.dir, w.reason)
		}
		switch {
		case info.Exists:
			p.addCache(w, cacheExists, cacheWork{})
		case w.always:
			p.addCache(w, cacheCreate, cacheWork{likeParent: forRoot})
		}
	default:
		if err := p.provideCache(w, info); err != nil && (!w.parent || !errors.Is(err, errOnlyInside)) {
			warn("cache-unwritable", "user %d cannot write the cache directory %.200q (%s); %v", p.bundle.Config.Process.User.UID, w.dir, w.reason, err)
		}
	}
}

// canMake reports whether the process will be able to write a directory, or to
// make it if it is missing, with no help but what the plan has so far.
func (p *planner) canMake(dir string, info rootfs.Info) bool {
	if !info.Exists && slices.ContainsFunc(p.caches.opened, func(opened string) bool {
		return rootfs.Within(dir, opened) && len(info.Path) <= len(opened)
	}) {
		return true
	}
	// Before the runtime has run: it makes the directories above a mount point for root.
	if !info.Exists && !info.Assumed && p.root.MountsBelow(dir) && p.bundle.Config.Process.User.UID != 0 {
		return false
	}
	return p.writable(info)
}

// errOnlyInside is why a directory is not provided although those in it can be.
var errOnlyInside = errors.New("mount a writable volume there, or change its owner in the image")

// provideCache plans to give the process a directory that it could not make or
// write itself. Its error says what to do instead.
func (p *planner) provideCache(w wantedCache, info rootfs.Info) error {
	if info.Place != rootfs.Image {
		return errors.New("change that volume's owner, mode or options")
	}
	if why := p.protected(w.dir); why != "" && w.parent && p.protected(w.dir+"/cache") == "" {
		return errOnlyInside
	} else if why != "" {
		return fmt.Errorf("gpuhook does not open it, as it %s; choose another directory", why)
	}
	above := info
	if info.Exists {
		above = p.stat(path.Dir(w.dir))
	}
	if !p.permits(above, unix.X_OK) {
		return errors.New("it lies in a directory that is closed to that user")
	}

	work, opened := cacheWork{ownership: p.cacheOwnership(w, info)}, w.dir
	action := cacheTmpfs
	switch {
	case p.root.MountsBelow(w.dir), info.Exists && !p.root.Empty(w.dir) && (p.readOnlyRoot() || !p.holdsOnlyKernelCache(w.dir)):
		return errOnlyInside
	case p.readOnlyRoot():
		if p.host.Settings.Cache.TmpfsSize.Bytes == 0 || p.reportDir == "" || !p.makeMountPoint(w.dir) {
			return errors.New("mount a writable volume there")
		}
		work.likeParent = overridesModes(p.bundle.Config.Process)
	// A writable root never gets a tmpfs, since what is written there belongs in the layer.
	case info.Exists:
		action, work.found = cacheChown, info
	case p.dangles(w.dir, info):
		return errors.New("a link on the way leads nowhere")
	default:
		action = cacheCreate
		for !w.temporary && path.Dir(opened) != info.Path && p.protected(path.Dir(opened)) == "" {
			opened = path.Dir(opened)
		}
		work.forRoot = path.Dir(opened)
	}
	p.addCache(w, action, work)
	p.caches.opened = append(p.caches.opened, opened)
	return nil
}

// cacheOwnership says whose a directory becomes that the process could not write.
func (p *planner) cacheOwnership(w wantedCache, info rootfs.Info) rootfs.Ownership {
	process := p.bundle.Config.Process
	o := p.ids.ownership(process.User.UID, process.User.GID, 0o755)
	switch {
	case w.temporary:
		o = p.ids.ownership(0, 0, unix.S_ISVTX|0o777)
	case overridesModes(process) && p.ids.maps(info.UID, info.GID):
		o = info.Inherited()
	case info.Exists:
		// A group that could write the directory still can.
		if o.Mode = info.Mode&0o7777 | 0o700; info.Mode&0o020 != 0 && p.ids.maps(info.UID, info.GID) {
			o.GID = info.GID
		}
	}
	return o
}

// holdsOnlyKernelCache reports whether a directory is PyTorch's, with nothing in it
// but the empty kernel cache that an earlier step of a build got as another user.
func (p *planner) holdsOnlyKernelCache(dir string) bool {
	names, _ := p.root.List(dir, 2)
	return path.Base(dir) == "torch" && slices.Equal(names, []string{"kernels"}) && p.root.Empty(dir+"/kernels")
}

// resolved returns a path without its links, also those that lead to nothing,
// so that no link gets a directory past the checks on its name.
func (p *planner) resolved(file string) string {
	info := p.stat(file)
	if info.Real != "" && !info.Exists && p.dangles(file, info) {
		file = p.realPath(file)
		info = p.stat(file)
	}
	if info.Real == "" {
		return file
	}
	return path.Join(info.Real, strings.TrimPrefix(file, info.Path))
}
