package hook

import (
	"errors"
	"fmt"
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
		switch c.Action {
		case cacheCreate:
			err = a.createCache(c.Path)
		case cacheTmpfs:
			if tmpfs == nil {
				if tmpfs, err = a.mountCacheTmpfs(); err != nil {
					break
				}
				defer tmpfs.Close()
			}
			slot := strconv.Itoa(i)
			if err = tmpfs.MkdirForUser(slot); err == nil {
				err = a.inFolderOf(c.Path, func(dir *rootfs.Dir, name string) error { return dir.BindFrom(name, tmpfs, slot, rootfs.Everything) })
			}
		case "":
			err = fmt.Errorf("%.200q can be neither shared nor private; mount a writable volume there", c.Path)
		}
		if err != nil {
			a.extra("cache-unwritable", fmt.Errorf("no cache folder (%s): %w", c.Reason, err))
		}
	}
}

// createCache makes a folder for the process's user. Many entry points start as
// root and then become another user, whom a folder of root's would lock out of
// its own home. So for root, a new folder is as open as the one above it.
func (a *applier) createCache(dir string) error {
	if !switchesUser(a.bundle.Config.Process) || a.ids.mapped() {
		return a.root.MkdirForUser(dir)
	}
	above := a.stat(dir)
	if above.UID != 0 && a.root.MkdirAs(dir, above.UID, above.GID) == nil {
		return nil
	}
	// In a volume, the others who could then write may be other containers.
	if above.Place == rootfs.Image && above.Mode&0o002 != 0 {
		return a.root.MkdirForAnyone(dir)
	}
	return a.root.MkdirForUser(dir)
}

// joinSharedCache reports whether there is a cache to mount from.
func (a *applier) joinSharedCache() (joined cachestore.Joined, ok bool) {
	if a.shared == nil || len(a.shared.folders) == 0 {
		return joined, false
	}
	config := &a.bundle.Config
	c := cachestore.Container{PID: a.pid, Label: config.Linux.MountLabel}
	c.UID, _ = a.ids.uids.outer(config.Process.User.UID)
	c.GID, _ = a.ids.gids.outer(config.Process.User.GID)
	for _, f := range a.shared.folders {
		c.Tools = append(c.Tools, f.tool)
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
	// The folders above it, such as ~/.triton, must be the user's.
	if f.private == cacheCreate {
		err = a.root.MkdirForUser(c.Path)
	}
	if err == nil {
		source := joined.Folders[f.tool]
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
