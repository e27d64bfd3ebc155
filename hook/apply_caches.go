package hook

import (
	"errors"
	"fmt"
	"path"
	"strconv"
	"strings"

	"github.com/gpuhook/gpuhook/hook/internal/cachestore"
	"github.com/gpuhook/gpuhook/hook/internal/rootfs"
)

func (a *applier) createCaches() {
	joined, shared := a.joinSharedCache()
	var tmpfs *rootfs.Dir
	for i := range a.Caches {
		c := &a.Caches[i]
		if c.Action == cacheShared {
			f := a.shared.folderAt(c.Path)
			if shared && a.bindShared(*c, f, joined) {
				continue
			}
			c.Action, c.Source = f.private, ""
		}
		var err error
		switch work := a.caches.work[c.Path]; c.Action {
		case cacheCreate:
			err = a.createCache(c.Path)
		case cacheChown:
			err = a.root.Chown(work.found, work.ownership)
		case cacheTmpfs:
			if tmpfs == nil {
				if tmpfs, err = a.mountCacheTmpfs(); err != nil {
					break
				}
				defer tmpfs.Close()
			}
			err = a.bindCacheTmpfs(c.Path, tmpfs, strconv.Itoa(i))
		case "":
			err = fmt.Errorf("%.200q can be neither shared nor private; mount a writable volume there", c.Path)
		}
		if err != nil {
			a.extra("cache-unwritable", fmt.Errorf("no cache directory (%s): %w", c.Reason, err))
		}
	}
}

func (a *applier) createCache(dir string) error {
	switch work := a.caches.work[dir]; {
	case work.likeParent:
		return a.root.MkdirLikeParent(dir, a.ids.maps, switchesUser(a.bundle.Config.Process))
	case dir == a.caches.tempDir:
		return a.inFolderOf(dir, func(parent *rootfs.Dir, name string) error { return a.mkdirOwned(parent, name, work.ownership) })
	case work.forRoot != "":
		above, err := a.root.MkdirAll(work.forRoot)
		if err != nil {
			return err
		}
		above.Close()
	}
	return a.root.MkdirForUser(dir)
}

// mkdirOwned gives the directory to the process if a user namespace lacks the owner that was planned.
func (a *applier) mkdirOwned(parent *rootfs.Dir, name string, o rootfs.Ownership) error {
	if parent.Mkdir(name, o) == nil {
		return nil
	}
	user := a.bundle.Config.Process.User
	return parent.Mkdir(name, a.ids.ownership(user.UID, user.GID, o.Mode))
}

// bindCacheTmpfs makes a directory in the caches' tmpfs, and mounts it on dir.
func (a *applier) bindCacheTmpfs(dir string, tmpfs *rootfs.Dir, slot string) error {
	work := a.caches.work[dir]
	if err := a.mkdirOwned(tmpfs, slot, work.ownership); err != nil {
		return err
	}
	// The mount point stays in the layer, and a restart goes by its ownership.
	if work.likeParent {
		if err := a.createCache(dir); err != nil {
			return err
		}
	}
	return a.inFolderOf(dir, func(parent *rootfs.Dir, name string) error {
		return parent.BindFrom(name, tmpfs, slot, rootfs.Everything)
	})
}

// joinSharedCache reports whether there is a cache to mount from.
func (a *applier) joinSharedCache() (joined cachestore.Joined, ok bool) {
	if a.shared == nil || len(a.shared.folders) == 0 {
		return joined, false
	}
	config := &a.bundle.Config
	c := cachestore.Container{PID: a.pid, Label: config.Linux.MountLabel, Openings: map[string]cachestore.Opening{}}
	c.UID, _ = a.ids.uids.outer(config.Process.User.UID)
	c.GID, _ = a.ids.gids.outer(config.Process.User.GID)
	for _, f := range a.shared.folders {
		c.Tools = append(c.Tools, f.stored)
		if f.opening != nil {
			c.Openings[f.stored] = *f.opening
		}
	}
	// This thread creates files as the container's root, and the store is the host's.
	err := onOtherThread(func() (err error) {
		joined, err = a.shared.store.Join(a.shared.key, c)
		return err
	})
	if err != nil {
		a.warnPrivate(err)
		return joined, false
	}
	if len(joined.Cleared) > 0 {
		a.warn("cache-lock", "removed the lock files of PyTorch extension builds that were killed: %.300q", strings.Join(joined.Cleared, ", "))
	}
	if len(joined.Held) > 0 {
		a.warn("cache-lock", "PyTorch will wait for the extension builds that hold %.300q; if they were killed, stop every container with this cache, and the next start removes the files",
			strings.Join(joined.Held, ", "))
	}
	return joined, true
}

func (a *applier) bindShared(c Cache, f *sharedFolder, joined cachestore.Joined) bool {
	var err error
	source := joined.Folders[f.stored]
	if f.stored != f.tool && source.Uid != f.opening.UID && source.Mode&0o002 == 0 {
		a.warn("cache-not-shared", "the %s cache is not shared: another container has given it to user %d, which would lock out the owner of %.200q; "+
			"start each user's containers with --user, or remove the cache", f.tool, source.Uid, path.Dir(c.Path))
		return false
	}
	// The folders above it, such as ~/.triton, must be the user's.
	if f.private == cacheCreate || a.caches.work[c.Path].likeParent {
		err = a.createCache(c.Path)
	}
	if err == nil {
		err = a.inFolderOf(c.Path, func(dir *rootfs.Dir, name string) error { return dir.BindFolder(name, c.Source, &source) })
	}
	if err != nil {
		a.extra("cache-not-shared", fmt.Errorf("the %s cache is not shared: %w", f.tool, err))
	}
	return err == nil || errors.Is(err, rootfs.ErrUnrestricted)
}

func (a *applier) mountCacheTmpfs() (*rootfs.Dir, error) {
	dir := a.dirs[a.reportDir]
	if dir == nil {
		return nil, fmt.Errorf("%s could not be mounted", a.reportDir)
	}
	return dir.MountTmpfs("cache", a.host.Settings.Cache.TmpfsSize.Bytes)
}
