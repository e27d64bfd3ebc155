package cachestore

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Cache is a shared cache, as it was at one moment.
type Cache struct {
	Key
	// Bytes is the room that it takes on the disk.
	Bytes int64 `json:"sizeBytes"`
	// Partial is set if Bytes leaves out a directory that could not be read.
	Partial bool `json:"partial,omitempty"`
	// LastUse is the last start with it, or the last prune that found it in use.
	LastUse time.Time `json:"lastUse"`
	InUse   bool      `json:"inUse"`
}

var errInUse = errors.New("a container uses it; stop that first")

// with calls f on the store, if that has been set up.
func (s Store) with(f func(opened) error) error {
	o, err := s.openCaches()
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil {
		defer o.close()
		err = f(o)
	}
	return s.wrap(err)
}

// List returns the caches, the one that was used longest ago first. It changes nothing.
func (s Store) List() (caches []Cache, err error) {
	err = s.with(func(o opened) error {
		caches, err = o.list()
		o.measure(caches)
		return err
	})
	return caches, err
}

func (o opened) list() (caches []Cache, err error) {
	ids, err := readNames(o.caches, 0)
	if err != nil {
		return nil, err
	}
	for _, id := range ids {
		k, ok := parseID(id)
		if !ok {
			continue
		}
		switch c, err := o.describe(k); {
		case err == nil:
			caches = append(caches, c)
		case errors.Is(err, errMount): // Not ours to remove.
			caches = append(caches, Cache{Key: k, InUse: true})
		case !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.ENOTDIR):
			return nil, err
		}
	}
	// A container that this misses has started since, and so has changed LastUse.
	mounted, err := mountedCaches()
	if err != nil {
		return nil, err
	}
	for i := range caches {
		caches[i].InUse = caches[i].InUse || mounted[caches[i].ID()]
	}
	slices.SortFunc(caches, func(a, b Cache) int { return cmp.Or(a.LastUse.Compare(b.LastUse), cmp.Compare(a.ID(), b.ID())) })
	return caches, nil
}

func (o opened) describe(k Key) (Cache, error) {
	me, err := observer()
	if err != nil {
		return Cache{}, errors.New("tell which caches are in use: /proc is not mounted")
	}
	dir, err := openDir(o.caches, k.ID())
	if err != nil {
		return Cache{}, err
	}
	defer dir.Close()
	st, err := lstat(dir, usedFile)
	if errors.Is(err, fs.ErrNotExist) { // Its first start is under way, or was killed.
		st, err = lstat(dir, ".")
	}
	if err != nil {
		return Cache{}, err
	}
	inUse, err := me.hasUsers(dir, false)
	return Cache{Key: k, LastUse: time.Unix(st.Mtim.Unix()).UTC(), InUse: inUse}, err
}

func (o opened) measure(caches []Cache) {
	for i, c := range caches {
		var w walker
		w.walk(o.caches, c.ID())
		caches[i].Bytes, caches[i].Partial = w.bytes, w.err != nil
	}
}

// Prune removes the caches that were last used before cutoff, and then those
// used longest ago until the rest fit in maxBytes. It keeps any that is in use.
func (s Store) Prune(maxBytes int64, cutoff time.Time, dryRun bool) (removed, kept []Cache, err error) {
	err = s.with(func(o opened) error {
		caches, err := o.list()
		if err != nil {
			return err
		}
		o.measure(caches)
		var total int64
		for _, c := range caches {
			total += c.Bytes
		}
		var failures []error
		for _, c := range caches {
			var err error
			// Some file systems count no room for directories, and a limit of 0 means all.
			goes := !c.InUse && (total > maxBytes || maxBytes == 0 || c.LastUse.Before(cutoff))
			switch {
			case dryRun:
			case goes:
				err = o.discard(c)
			case c.InUse:
				o.markUsed(c)
			}
			if errors.Is(err, errInUse) {
				c.InUse = true
			} else {
				failures = append(failures, err)
			}
			if goes && err == nil {
				removed, total = append(removed, c), total-c.Bytes
			} else {
				kept = append(kept, c)
			}
		}
		if dryRun {
			return nil
		}
		return errors.Join(append(failures, o.emptyTrash())...)
	})
	return removed, kept, err
}

// markUsed keeps a container that runs for weeks from making its cache look
// old. If that fails, the cache is only pruned sooner.
func (o opened) markUsed(c Cache) {
	if dir, err := openDir(o.caches, c.ID()); err == nil {
		_ = touch(dir, usedFile)
		dir.Close()
	}
}

// Remove removes the cache with an ID, or the only one with a name, and returns its ID.
func (s Store) Remove(name string) (id string, err error) {
	err = s.with(func(o opened) error {
		caches, err := o.list()
		caches = slices.DeleteFunc(caches, func(c Cache) bool { return c.ID() != name && c.Name != name })
		if err != nil || len(caches) == 0 {
			return err
		}
		if len(caches) > 1 {
			var ids []string
			for _, c := range caches {
				ids = append(ids, c.ID())
			}
			slices.Sort(ids)
			return fmt.Errorf("%d caches are named %s; give the IDs of those to remove: %s", len(ids), name, strings.Join(ids, " "))
		}
		if err := o.discard(caches[0]); err != nil {
			return err
		}
		id = caches[0].ID()
		return o.emptyTrash()
	})
	if err == nil && id == "" {
		err = s.wrap(fmt.Errorf("no cache has the name or ID %.200q; see `gpuhook cache list`", name))
	}
	return id, err
}

// discard moves a cache to the trash, unless it was used since it was listed.
// A start therefore finds all of a cache, or makes a new one.
func (o opened) discard(c Cache) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("remove %s: %w", c.ID(), err)
		}
	}()
	if c.InUse {
		return errInUse
	}
	trash, err := ensureDir(o.top, trashDir)
	if err != nil {
		return err
	}
	defer trash.Close()
	unlock, err := o.lock()
	if err != nil {
		return err
	}
	defer unlock()
	switch now, err := o.describe(c.Key); {
	case errors.Is(err, fs.ErrNotExist): // Another prune was quicker.
		return nil
	case err != nil:
		return err
	case now.InUse || !now.LastUse.Equal(c.LastUse):
		return errInUse
	}
	return unix.Renameat(fd(o.caches), c.ID(), fd(trash), c.ID()+"."+strconv.FormatInt(time.Now().UnixNano(), 10))
}

// emptyTrash also finishes the work of a removal that was killed.
func (o opened) emptyTrash() error {
	trash, err := ensureDir(o.top, trashDir)
	if err != nil {
		return err
	}
	defer trash.Close()
	// Two removals at once would only trip over each other. Starts do not wait for this.
	_ = unix.Flock(fd(trash), unix.LOCK_EX)
	names, err := readNames(trash, 0)
	failures := []error{err}
	for _, name := range names {
		w := walker{remove: true}
		if w.walk(trash, name); w.err == nil {
			continue
		}
		if errors.Is(w.err, fs.ErrPermission) && os.Geteuid() != 0 {
			w.err = fmt.Errorf("%w; to delete the files of a container's other users, run `podman unshare gpuhook cache prune`", w.err)
		}
		failures = append(failures, fmt.Errorf("delete %s/%s: %w", trashDir, name, w.err))
	}
	return errors.Join(failures...)
}
