package apply

import (
	"fmt"
	"path"
	"strings"

	"github.com/gpuhook/gpuhook/hook/internal/cachestore"
	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/hook/internal/rootfs"
)

func (r *runner) joinCache(op *model.Operation) error {
	c := cachestore.Container{
		PID: r.container.PID, UID: op.Owner.UID, GID: op.Owner.GID, Label: r.container.Bundle.Config.Linux.MountLabel,
		Tools: op.Share.Tools, Openings: op.Share.Openings,
	}
	// This thread creates files as the container's root, and the store is the host's.
	err := Outside(func() (err error) {
		r.joined, err = cachestore.Store{Path: op.Path}.Join(op.Share.Key, c)
		return err
	})
	if err != nil {
		return err
	}
	if cleared := r.joined.Cleared; len(cleared) > 0 {
		r.Warn("cache-lock", "removed the lock files of PyTorch extension builds that were killed: %.300q", strings.Join(cleared, ", "))
	}
	if held := r.joined.Held; len(held) > 0 {
		r.Warn("cache-lock", "PyTorch will wait for the extension builds that hold %.300q; if they were killed, stop every container with this cache, and the next start removes the files",
			strings.Join(held, ", "))
	}
	return nil
}

func (r *runner) bindShared(op *model.Operation, dir *rootfs.Dir, name string) error {
	source := r.joined.Folders[path.Base(op.Source)]
	if op.Owner != nil && source.Uid != op.Owner.UID && source.Mode&0o002 == 0 {
		return fmt.Errorf("another container has given it to user %d, which would lock out the owner of %.200q; "+
			"start each user's containers with --user, or remove the cache", source.Uid, path.Dir(op.Path))
	}
	return dir.Bind(name, op.Source, op.Access, &model.FileID{Device: source.Dev, Inode: source.Ino})
}
