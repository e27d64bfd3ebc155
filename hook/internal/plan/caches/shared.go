package caches

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/spec"
)

// sharedCache is the cache in the host's store that a container gets.
type sharedCache struct {
	allowed bool
	key     model.CacheKey
	dirs    []sharedDir
}

// sharedDir is one tool's part of a shared cache.
type sharedDir struct {
	wantedDir
	// stored is its name in the store, which starts with tool.
	tool, stored string
	// opening is set if users other than the process's must be able to write it.
	opening *model.Ownership
}

func (s *sharedCache) dirAt(dir string) *sharedDir {
	for i := range s.dirs {
		if s.dirs[i].path == dir {
			return &s.dirs[i]
		}
	}
	return nil
}

// covers reports whether a path is in one of the shared directories.
func (s *sharedCache) covers(dir string) bool {
	return slices.ContainsFunc(s.dirs, func(d sharedDir) bool { return model.Within(dir, d.path) })
}

func (p *Planner) isPrivate() string {
	return fmt.Sprintf("the cache %q is private: ", p.request.SharedCache)
}

// chooseSharedCache returns the cache that the container may have, or warns that it may have none.
func (p *Planner) chooseSharedCache() (key model.CacheKey, allowed bool) {
	t := p.tree
	// The process's UID is translated out of its user namespace, and then out of ours.
	uid, mapped := t.IDs.OwnUIDs.Outer(t.Process.User.UID)
	var err error
	switch {
	case p.facts.Store == "" && p.facts.StoreError == nil:
		err = errors.New("[cache] allow-shared does not permit that name")
	case t.Bundle.Namespace == "" && looksLikePod(t.Bundle):
		err = errors.New("this looks like a Kubernetes container, and only containerd vouches for a pod's namespace, which keeps tenants apart; mount a volume instead")
	case p.facts.StoreError != nil:
		err = p.facts.StoreError
	case !mapped:
		err = fmt.Errorf("user %d has no number on the host", p.user.uid)
	case p.facts.StoreOnNFS:
		p.notes.Warn("cache-nfs", "the cache store %s is on NFS, where Triton can fail with stale file handles, and containers on other hosts do not count as its users; "+
			"set [cache] folder to a local disk", p.facts.Store)
	}
	if err != nil {
		p.notes.Warn("cache-not-shared", "%s%.600s", p.isPrivate(), err.Error())
		return key, false
	}
	return model.CacheKey{UID: uid, Namespace: t.Bundle.Namespace, Name: p.request.SharedCache, Arch: p.cacheArch()}, true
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

// cacheArch also tells C libraries apart, which the tools' own keys do not.
func (p *Planner) cacheArch() string {
	switch image := p.tree.Platform(); {
	case image.Sample == "":
		return p.facts.Arch
	case image.Arch.Triplet == "":
		return fmt.Sprint("elf", uint16(image.Arch.Machine))
	case image.Musl:
		return image.Arch.Name + "-musl"
	default:
		return image.Arch.Name
	}
}

// decideWithShared decides on a private cache at each tool's directory too, and so has
// something to fall back on if the store fails during the start.
func (p *Planner) decideWithShared(wanted []wantedDir) {
	s := &p.shared
	p.chooseSharedDirs(s)
	for _, d := range s.dirs {
		wanted = append(wanted, d.wantedDir)
	}
	for _, w := range p.merge(wanted) {
		d := directory{path: w.path, reason: w.reason, remedy: create, likeParent: p.user.uid == 0}
		switch {
		case !s.covers(w.path):
			p.decide(w, p.notes)
			continue
		case s.dirAt(w.path) != nil:
			// A fault of the fallback is no concern while the shared cache works.
			p.decide(w, &model.Notes{})
			d.remedy = noRemedy
		}
		// Whatever is in a shared directory is made there, as in a volume. Nothing is
		// mounted there, since other containers can change it.
		if w.always && p.decided(w.path) == nil {
			p.dirs = append(p.dirs, d)
		}
	}
}

func (p *Planner) chooseSharedDirs(s *sharedCache) {
	var dirs []sharedDir
	decided := map[string]bool{"": true}
	for _, t := range &tools {
		if decided[t.shared] {
			continue
		}
		dir, err := p.toolDir(t)
		decided[t.shared] = dir != "" || err != nil
		if err != nil {
			p.notes.Warn("cache-not-shared", "the %s cache is not shared: %v", t.shared, err)
		} else if dir != "" {
			w := wantedDir{path: p.resolve(p.tree.Follow(dir)), reason: "the shared " + t.shared + " cache", code: t.code, always: true}
			dirs = append(dirs, sharedDir{wantedDir: w, tool: t.shared, stored: t.shared})
		}
	}
	// A directory in another, or equal to it, is shared as a part of that one.
	slices.SortStableFunc(dirs, func(a, b sharedDir) int { return cmp.Compare(a.path, b.path) })
	private := p.neverShared()
	for _, d := range dirs {
		if s.covers(d.path) {
			continue
		}
		if why := p.whyNotShared(d.path, private); why != "" {
			p.notes.Warn("cache-not-shared", "the %s cache is not shared: %.200q %s", d.tool, d.path, why)
			continue
		}
		p.openToOthers(&d)
		s.dirs = append(s.dirs, d)
	}
}

// openToOthers lets whoever could have made a tool's directory write the shared
// one, if the process is a root that may go on as another user. A home's owner gets
// a directory of its own in the store, since it could not add to what root has written.
func (p *Planner) openToOthers(d *sharedDir) {
	t := p.tree
	like := t.Above(d.path)
	if model.Within(d.path, p.tempDir) {
		like = p.decided(p.tempDir).owner
	}
	// Another user has another name, and so another directory.
	namedAfterRoot := d.tool == inductor && t.Getenv(inductorVariable) == "" && p.userFromEnv() == ""
	if !t.Process.SwitchesUser || !t.IDs.Has(like) || namedAfterRoot {
		return
	}
	if d.opening = &like; like.Mode&0o022 == 0 {
		like.Mode = 0
	}
	if like.UID != t.Process.Root.UID {
		d.stored = fmt.Sprintf("%s@%d", d.tool, like.UID)
	}
}

func (p *Planner) joinOperation() model.Operation {
	s := &p.shared
	share := &model.Share{Key: s.key, Openings: map[string]model.Ownership{}}
	for _, d := range s.dirs {
		if share.Tools = append(share.Tools, d.stored); d.opening != nil {
			share.Openings[d.stored] = *d.opening
		}
	}
	return model.Operation{
		Action: model.JoinCache, Path: p.facts.Store, Share: share, Owner: new(p.tree.Process.User.WithMode(0o700)),
		Reason: "the shared cache " + s.key.ID(), OnFailure: model.OnFailure{Warning: "cache-not-shared", Context: p.isPrivate()},
	}
}

// addShared plans the mount of a shared directory, with the private one as its fallback.
func (p *Planner) addShared(shared *sharedDir, d directory, private []*model.Operation) {
	// The directories above it, such as ~/.triton, must be the user's.
	for _, op := range p.mountPointOperations(d) {
		p.tree.Append(*op)
	}
	op := model.Operation{
		Action: model.BindShared, Path: d.path, Source: path.Join(p.facts.Store, model.CachesDir, p.shared.key.ID(), model.ToolsDir, shared.stored),
		Access: model.ReadWriteExecute, Role: model.RoleCache, Reason: shared.reason, Needs: p.facts.Store,
		OnFailure: model.OnFailure{Otherwise: private, Warning: "cache-not-shared", Context: "the " + shared.tool + " cache is not shared: "},
	}
	if shared.stored != shared.tool {
		op.Owner = shared.opening
	}
	p.tree.Append(op)
}
