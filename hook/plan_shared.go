package hook

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/gpuhook/gpuhook/hook/internal/cachestore"
	"github.com/gpuhook/gpuhook/hook/internal/rootfs"
	"github.com/gpuhook/gpuhook/spec"
)

// sharedCache is what the applier needs beyond the plan's cacheShared entries.
type sharedCache struct {
	store   cachestore.Store
	key     cachestore.Key
	folders []sharedFolder
}

// sharedFolder is one tool's part of a shared cache.
type sharedFolder struct {
	wantedCache
	// stored is its name in the store, which starts with tool.
	tool, stored string
	// opening is set if users other than the process's must be able to write it.
	opening *cachestore.Opening
	// private is what to do if it cannot be mounted, or "" if nothing helps.
	private string
}

func (s *sharedCache) folderAt(dir string) *sharedFolder {
	for i := range s.folders {
		if s.folders[i].dir == dir {
			return &s.folders[i]
		}
	}
	return nil
}

// covers reports whether a path is in one of the folders.
func (s *sharedCache) covers(dir string) bool {
	return slices.ContainsFunc(s.folders, func(f sharedFolder) bool { return rootfs.Within(dir, f.dir) })
}

func (p *planner) warnPrivate(why error) {
	p.warn("cache-not-shared", "the cache %q is private: %.600s", p.Request.SharedCache, why.Error())
}

// chooseSharedCache finds the cache that the container may have.
func (p *planner) chooseSharedCache() (*sharedCache, error) {
	if !p.host.Settings.AllowsSharedCache(p.Request.SharedCache) {
		return nil, errors.New("[cache] allow-shared does not permit that name")
	}
	if p.bundle.Namespace == "" && looksLikePod(p.bundle) {
		return nil, errors.New("this looks like a Kubernetes container, and only containerd vouches for a pod's namespace, which keeps tenants apart; mount a volume instead")
	}
	store, err := p.host.CacheStore()
	if err != nil {
		return nil, err
	}
	s := &sharedCache{store: store, key: cachestore.Key{Namespace: p.bundle.Namespace, Name: p.Request.SharedCache, Arch: p.cacheArch()}}
	if s.key.UID, err = p.hostUID(); err != nil {
		return nil, err
	}
	nfs, err := store.Check(s.key)
	if err != nil {
		return nil, err
	}
	if nfs {
		p.warn("cache-nfs", "the cache store %s is on NFS, where Triton can fail with stale file handles, and containers on other hosts do not count as its users; "+
			"set [cache] folder to a local disk", store.Path)
	}
	return s, nil
}

// looksLikePod goes first by what the kubelet and the engine write, which a pod
// cannot take away. Under Podman, annotations may be the image's and count for nothing.
func looksLikePod(b *spec.Bundle) bool {
	fromKubelet := func(m specs.Mount) bool { return strings.Contains(m.Source, "/kubelet/pods/") }
	switch cgroup, notes := b.Config.Linux.CgroupsPath, b.Config.Annotations; {
	case strings.Contains(cgroup, "kubepods"), strings.Contains(cgroup, "/crio-"), strings.Contains(cgroup, ":crio:"),
		slices.ContainsFunc(b.Config.Mounts, fromKubelet):
		return true
	case notes["io.container.manager"] == "libpod", strings.Contains(cgroup, "libpod"):
		return false
	default:
		return notes["io.container.manager"] == "cri-o" || notes["io.kubernetes.pod.namespace"] != "" || notes["io.kubernetes.cri.sandbox-id"] != "" ||
			notes["io.kubernetes.cri.sandbox-namespace"] != ""
	}
}

// hostUID translates the process's UID out of its user namespace, and then out of ours.
func (p *planner) hostUID() (uint32, error) {
	inner := p.bundle.Config.Process.User.UID
	uid, ok := p.ids.uids.outer(inner)
	if ok && p.host.rootless {
		ours, _ := readIDMap("/proc/self/uid_map") // Without the file there is no namespace.
		uid, ok = ours.outer(uid)
	}
	if !ok {
		return 0, fmt.Errorf("user %d has no number on the host", inner)
	}
	return uid, nil
}

// cacheArch also tells C libraries apart, which the tools' own keys do not.
func (p *planner) cacheArch() string {
	if p.image.witness == "" {
		p.inspectPrograms()
	}
	switch arch := p.image.arch; {
	case p.image.witness == "":
		return runtime.GOARCH
	case arch.triplet == "":
		return fmt.Sprint("elf", uint16(arch.machine))
	case p.image.musl:
		return arch.name + "-musl"
	default:
		return arch.name
	}
}

// planSharedCaches plans a private cache at each tool's folder too, and so has
// something to fall back on if the store fails during the start.
func (p *planner) planSharedCaches(wanted []wantedCache) {
	s := p.shared
	p.chooseSharedFolders()
	for _, f := range s.folders {
		wanted = append(wanted, f.wantedCache)
	}
	wanted = p.mergedCaches(wanted)
	for _, w := range wanted {
		if s.folderAt(w.dir) != nil || !s.covers(w.dir) {
			warned := len(p.Warnings)
			if p.planCache(w); s.covers(w.dir) {
				p.Warnings = p.Warnings[:warned]
			}
		}
		if !s.covers(w.dir) || !w.always || p.plansCache(w.dir) {
			continue
		}
		// Whatever is in a shared folder is made there, as in a volume. Nothing is
		// mounted there, since other containers can change it.
		action := cacheCreate
		if s.folderAt(w.dir) != nil {
			action = ""
		}
		p.addCache(w, action, cacheWork{likeParent: p.bundle.Config.Process.User.UID == 0})
	}
	for i := range p.Caches {
		c := &p.Caches[i]
		if f := s.folderAt(c.Path); f != nil {
			if f.private = c.Action; f.private == "" {
				p.makeMountPoint(c.Path)
			}
			c.Action, c.Source, c.Reason = cacheShared, s.store.ToolPath(s.key, f.stored), f.reason
		}
	}
}

// openToOthers lets whoever could have made a tool's directory write the shared
// one, if the process is a root that may go on as another user. A home's owner gets
// a directory of its own in the store, since it could not add to what root has written.
func (p *planner) openToOthers(f *sharedFolder) {
	info := p.stat(f.dir)
	like := info.Inherited()
	if dir := p.caches.tempDir; dir != "" && rootfs.Within(f.dir, dir) {
		like = p.caches.work[dir].ownership
	}
	// Another user has another name, and so another directory.
	namedAfterRoot := f.tool == inductor && p.getenv(inductorVariable) == "" && p.userFromEnv() == ""
	if !switchesUser(p.bundle.Config.Process) || !p.ids.maps(like.UID, like.GID) || namedAfterRoot {
		return
	}
	f.opening = &cachestore.Opening{UID: like.UID, GID: like.GID}
	if like.Mode&0o022 != 0 {
		f.opening.Mode = like.Mode
	}
	if like.UID != p.ids.ownership(0, 0, 0).UID {
		f.stored = fmt.Sprintf("%s@%d", f.tool, like.UID)
	}
}

func (p *planner) chooseSharedFolders() {
	var folders []sharedFolder
	decided := map[string]bool{"": true}
	for _, t := range cacheTools {
		if decided[t.shared] {
			continue
		}
		dir, err := p.toolDir(t)
		decided[t.shared] = dir != "" || err != nil
		if err != nil {
			p.warn("cache-not-shared", "the %s cache is not shared: %v", t.shared, err)
		} else if dir != "" {
			w := wantedCache{dir: p.resolved(p.realPath(dir)), reason: "the shared " + t.shared + " cache", code: t.code, always: true}
			folders = append(folders, sharedFolder{wantedCache: w, tool: t.shared, stored: t.shared})
		}
	}
	// A folder in another, or equal to it, is shared as a part of that one.
	slices.SortStableFunc(folders, func(a, b sharedFolder) int { return cmp.Compare(a.dir, b.dir) })
	private := p.neverShared()
	for _, f := range folders {
		if p.shared.covers(f.dir) {
			continue
		}
		if why := p.whyNotShared(f.dir, private); why != "" {
			p.warn("cache-not-shared", "the %s cache is not shared: %.200q %s", f.tool, f.dir, why)
			continue
		}
		p.openToOthers(&f)
		p.shared.folders = append(p.shared.folders, f)
	}
}

func (p *planner) whyNotShared(dir string, private []wantedCache) string {
	for _, w := range private {
		if rootfs.Within(w.dir, dir) {
			return "would hold " + w.reason + "; give the tool a folder of its own"
		}
	}
	// This only asks: a private cache above the folder may yet provide the mount point.
	defer func(covered []string) { p.covered = covered }(p.covered)
	switch info := p.stat(dir); {
	case info.Path == "" || p.inOurFolders(dir) || info.Place == rootfs.Kernel || info.Place == rootfs.Dev:
		return "is no place for a cache"
	case info.Place != rootfs.Image || p.root.MountsBelow(dir):
		return "is in a mount of the user's, or holds one"
	case p.protected(dir) != "":
		return p.protected(dir)
	case !p.vacant(dir):
		return "would hide files of the container's"
	case !p.makeMountPoint(dir):
		return "cannot be made on a read-only mount; add that folder to the image"
	}
	return ""
}
