// Package cachestore keeps the compile caches that containers share, in a
// directory of the host. docs/caches.md describes the layout.
//
// Containers own what is inside a tool's directory, and may change it while we
// work. Everything above it is ours, and closed to other users. So all access
// is by descriptor, follows no link and crosses no mount.
//
// One lock orders starts and removals. A start records its container under it,
// before it mounts anything. A removal checks those records under it, and
// renames the cache out of the way before it deletes anything.
package cachestore

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/spec"
)

const layoutVersion = 1

// The names in a store, and in each of its caches.
const (
	layoutFile = "layout"
	lockFile   = "lock"
	cachesDir  = model.CachesDir
	trashDir   = "trash"

	toolsDir = model.ToolsDir
	usersDir = "users"
	usedFile = "used"
)

// Store is a directory of shared caches. It need not exist yet.
type Store struct{ Path string }

// Key is what keeps caches apart.
type Key = model.CacheKey

// validate keeps dots and slashes out of an ID, so that it is one key's alone.
func validate(k Key) error {
	if !spec.ValidCacheName(k.Name) || !spec.ValidCacheName(k.Arch) || k.Namespace != "" && !spec.ValidCacheName(k.Namespace) {
		return fmt.Errorf("%.200q cannot name a cache: each part must be a short plain word", k.ID())
	}
	return nil
}

func parseID(id string) (Key, bool) {
	parts := strings.Split(id, ".")
	if len(parts) != 4 {
		return Key{}, false
	}
	uid, err := strconv.ParseUint(parts[0], 10, 32)
	k := Key{UID: uint32(uid), Namespace: parts[1], Name: parts[2], Arch: parts[3]}
	if k.Namespace == model.NoNamespace {
		k.Namespace = ""
	}
	return k, err == nil && validate(k) == nil && k.ID() == id
}

// ToolPath returns the directory that holds one tool's files.
func (s Store) ToolPath(k Key, tool string) string {
	return filepath.Join(s.Path, cachesDir, k.ID(), toolsDir, tool)
}

func (s Store) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cache store %s: %w", s.Path, err)
}

// open opens the store's own directory, if nobody else can change what is in it.
func (s Store) open() (*os.File, error) {
	top, err := os.OpenFile(s.Path, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	if err := checkOwner(top, 0o022); err != nil {
		top.Close()
		return nil, err
	}
	return top, nil
}

func checkOwner(dir *os.File, forbidden uint32) error {
	var st unix.Stat_t
	if err := unix.Fstat(fd(dir), &st); err != nil {
		return err
	}
	if uid := os.Geteuid(); int(st.Uid) != uid || st.Mode&forbidden != 0 {
		return fmt.Errorf("%s has owner %d and mode %04o, so others can get at the caches: give it to user %d, with mode 0700",
			filepath.Base(dir.Name()), st.Uid, st.Mode&0o7777, uid)
	}
	return nil
}

// checkLayout returns fs.ErrNotExist for a directory that can become a store.
func checkLayout(top *os.File) error {
	// The names are read first, as another start may be setting the store up.
	names, err := readNames(top, 64)
	if err != nil {
		return err
	}
	text, err := readSmall(top, layoutFile)
	if errors.Is(err, fs.ErrNotExist) {
		if slices.ContainsFunc(names, func(name string) bool {
			return name != lockFile && name != "lost+found" && !strings.HasPrefix(name, "."+layoutFile)
		}) {
			return fmt.Errorf("it holds other files, and no %s file: set [cache] folder to an empty folder", layoutFile)
		}
	}
	if err != nil {
		return err
	}
	switch version, err := strconv.Atoi(strings.TrimSpace(text)); {
	case err != nil || version < 1:
		return fmt.Errorf("its %s file holds %.20q, which is no version: delete the store while no container uses it", layoutFile, text)
	case version > layoutVersion:
		return fmt.Errorf("its layout is version %d, and this gpuhook knows only version %d: upgrade gpuhook, or set [cache] folder to another folder", version, layoutVersion)
	}
	return nil
}

// opened is a store of our version.
type opened struct{ top, caches *os.File }

func (o opened) close() {
	o.top.Close()
	o.caches.Close()
}

// openCaches changes nothing. It returns fs.ErrNotExist if there is no cache yet.
func (s Store) openCaches() (o opened, err error) {
	if o.top, err = s.open(); err != nil {
		return o, err
	}
	if err = checkLayout(o.top); err == nil {
		if o.caches, err = openDir(o.top, cachesDir); err == nil {
			err = checkOwner(o.caches, 0o077)
		}
	}
	if err != nil {
		o.close()
	}
	return o, err
}

// create sets a store up, or finishes what a killed start began.
func (s Store) create() error {
	if err := os.MkdirAll(s.Path, 0o700); err != nil {
		return err
	}
	top, err := s.open()
	if err != nil {
		return err
	}
	defer top.Close()
	if err = checkLayout(top); errors.Is(err, fs.ErrNotExist) {
		// Starts that race here all write the same.
		err = renameio.WriteFile(filepath.Join(s.Path, layoutFile), fmt.Appendln(nil, layoutVersion), 0o600, renameio.WithTempDir(s.Path))
	}
	for _, name := range []string{trashDir, cachesDir} {
		if err == nil {
			err = mkdir(top, name)
		}
	}
	return err
}

// lockPatience bounds the wait for a holder that is stopped, or stuck on its disk.
const lockPatience = 10 * time.Second

// lock takes the store's lock, which the kernel drops if we are killed.
func (o opened) lock() (unlock func(), err error) {
	f, err := openFile(o.top, lockFile, unix.O_RDWR|unix.O_CREAT)
	if err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(lockPatience); ; time.Sleep(time.Millisecond) {
		switch err = unix.Flock(fd(f), unix.LOCK_EX|unix.LOCK_NB); {
		case err == nil:
			return func() { f.Close() }, nil
		case !errors.Is(err, unix.EWOULDBLOCK):
		case time.Now().After(deadline):
			err = fmt.Errorf("another process has held it for %s", lockPatience)
		default:
			continue
		}
		f.Close()
		return nil, fmt.Errorf("take its lock: %w", err)
	}
}

// minFree is the room below which a disk counts as full: a build would fail on it.
const minFree = 16 << 20

// Check reports why a start could not use a cache, and whether the store is on
// NFS. It changes nothing.
func (s Store) Check(k Key) (nfs bool, err error) {
	if err := validate(k); err != nil {
		return false, err
	}
	if o, err := s.openCaches(); err == nil {
		o.close()
	} else if !errors.Is(err, fs.ErrNotExist) {
		return false, s.wrap(err)
	}
	var st unix.Statfs_t
	dir := s.Path
	for err = unix.Statfs(dir, &st); errors.Is(err, unix.ENOENT) && dir != "/"; err = unix.Statfs(dir, &st) {
		dir = filepath.Dir(dir)
	}
	if err == nil {
		err = checkFileSystem(&st)
	}
	return uint32(st.Type) == unix.NFS_SUPER_MAGIC, s.wrap(err)
}

func checkFileSystem(st *unix.Statfs_t) error {
	switch {
	case st.Flags&unix.ST_RDONLY != 0:
		return errors.New("it is on a read-only mount: set [cache] folder to a writable one")
	case st.Flags&unix.ST_NOEXEC != 0:
		return errors.New("it is on a noexec mount, so compiled kernels could not be loaded: set [cache] folder to one that allows exec")
	// A file system with no limit reports a total of 0.
	case st.Blocks > 0 && st.Bavail*uint64(st.Bsize) < minFree, st.Files > 0 && st.Ffree < 64:
		return errors.New("its disk is full: make room, as with `gpuhook cache prune --max-size SIZE`")
	}
	return nil
}
