package cachestore

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/hook/internal/model"
)

// Container is one that is about to mount a cache.
type Container struct {
	// PID is its first process, or 0 if that is the caller's parent.
	PID int
	// UID and GID, as the caller numbers them, get the directories that are new.
	UID, GID uint32
	// Label is its SELinux mount label, if any.
	Label string
	Tools []string
	// Openings has an entry for each of Tools that users other than UID must be able to write.
	Openings map[string]Opening
}

// Opening says who else writes a tool's directory: a root process may go on as
// another user. UID gets the directory if it is new, GID is its group if Mode lets
// the group write, and Mode is added to the directory's own.
type Opening = model.Ownership

// Joined is a cache that will not be removed while the container runs.
type Joined struct {
	// Folders identifies each tool's directory, for a caller that finds it by path.
	Folders map[string]unix.Stat_t
	// Cleared lists the lock files of dead builds that were removed, and Held
	// those that were left. Both are relative to the directory of TorchExtensions.
	Cleared, Held []string
}

// Join creates what is missing of a cache, and records a container as its user.
// The calling thread must have the process's own credentials.
func (s Store) Join(k Key, c Container) (Joined, error) {
	if err := validate(k); err != nil {
		return Joined{}, err
	}
	o, err := s.openCaches()
	if errors.Is(err, fs.ErrNotExist) {
		if err = s.create(); err == nil {
			o, err = s.openCaches()
		}
	}
	if err != nil {
		return Joined{}, s.wrap(err)
	}
	defer o.close()
	joined, err := o.join(k, c)
	return joined, s.wrap(err)
}

func (o opened) join(k Key, c Container) (j Joined, err error) {
	me, err := newUser(c.PID)
	if err != nil {
		return j, fmt.Errorf("identify the container: %w", err)
	}
	unlock, err := o.lock()
	if err != nil {
		return j, err
	}
	defer unlock()
	cache, err := ensureDir(o.caches, k.ID())
	if err != nil {
		return j, err
	}
	defer cache.Close()
	busy, err := me.hasUsers(cache, true)
	if err != nil {
		return j, err
	}
	tools, err := ensureDir(cache, toolsDir)
	if err != nil {
		return j, err
	}
	defer tools.Close()
	j.Folders = map[string]unix.Stat_t{}
	for _, tool := range c.Tools {
		if j.Folders[tool], err = ensureTool(tools, tool, c); err != nil {
			return j, err
		}
	}
	extensions := TorchExtensions
	if i := slices.IndexFunc(c.Tools, func(tool string) bool { return strings.HasPrefix(tool, TorchExtensions) }); i >= 0 {
		extensions = c.Tools[i]
	}
	j.clearBuildLocks(tools, extensions, k, busy)
	users, err := ensureDir(cache, usersDir)
	if err != nil {
		return j, err
	}
	defer users.Close()
	if err := touch(users, me.String()); err != nil {
		return j, err
	}
	return j, touch(cache, usedFile)
}

func touch(dir *os.File, name string) error {
	f, err := openFile(dir, name, unix.O_WRONLY|unix.O_CREAT)
	if err != nil {
		return err
	}
	f.Close()
	// The kernel's own timestamps are too coarse to tell two starts apart.
	now := unix.NsecToTimespec(time.Now().UnixNano())
	return fileError("touch", name, unix.UtimesNanoAt(fd(dir), name, []unix.Timespec{now, now}, unix.AT_SYMLINK_NOFOLLOW))
}

// ensureTool makes a tool's directory, and leaves one that exists as containers have made it. A new one
// gets its name last, so that a killed start leaves none with the wrong owner.
func ensureTool(tools *os.File, name string, c Container) (st unix.Stat_t, err error) {
	opening, opened := c.Openings[name]
	if opened {
		c.UID, c.GID = opening.UID, opening.GID
	}
	dir, err := findDir(tools, name)
	if errors.Is(err, fs.ErrNotExist) {
		const temporary = ".new"
		if dir, err = ensureDir(tools, temporary); err != nil {
			return st, err
		}
		// Without its categories, the label is one that every container may use.
		// Engines pass a label even where SELinux is off, so a failure is ignored.
		if parts := strings.Split(c.Label, ":"); len(parts) >= 4 {
			_ = unix.Fsetxattr(fd(dir), "security.selinux", []byte(strings.Join(parts[:3], ":")+":s0"), 0)
		}
		if err = errors.Join(dir.Chmod(0o755), dir.Chown(int(c.UID), int(c.GID))); err == nil {
			err = fileError("create folder", name, unix.Renameat(fd(tools), temporary, fd(tools), name))
		}
	}
	defer dir.Close()
	if err == nil {
		err = unix.Fstat(fd(dir), &st)
	}
	if err == nil && opening.Mode&0o022 == 0o020 && st.Gid != opening.GID {
		err = dir.Chown(-1, int(opening.GID))
	}
	if err == nil && st.Mode&opening.Mode != opening.Mode {
		err = fileError("change mode of", name, unix.Fchmod(fd(dir), st.Mode&0o7777|opening.Mode))
	}
	return st, err
}
