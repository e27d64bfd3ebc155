package cachestore

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/internal/proc"
)

// user is the first process of a container that was given a cache. No other
// process, in this boot or a later one, has the same values, so a stale record is
// recognised as such. The record is the name of an empty file, which is never half written.
type user struct {
	boot string
	// view is the PID namespace that pid counts in, or unknownView.
	view       string
	pid, start string
}

const unknownView = "0"

func (u user) String() string { return strings.Join([]string{u.boot, u.view, u.pid, u.start}, ".") }

// observer returns the boot and the PID namespace that our /proc shows.
func observer() (user, error) {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return user{}, err
	}
	u := user{boot: string(bytes.TrimSpace(boot)), view: unknownView}
	// A createContainer hook is in the container's namespace, with the host's /proc.
	var st unix.Stat_t
	if self, _ := os.Readlink("/proc/self"); self == strconv.Itoa(os.Getpid()) && unix.Stat("/proc/self/ns/pid", &st) == nil {
		u.view = strconv.FormatUint(st.Ino, 10)
	}
	return u, nil
}

// newUser describes a process; 0 means our parent.
func newUser(pid int) (user, error) {
	u, err := observer()
	if err != nil {
		return u, err
	}
	u.pid = strconv.Itoa(pid)
	if pid == 0 {
		self, err := proc.ReadStat("self")
		if err != nil {
			return u, err
		}
		u.pid = strconv.Itoa(self.Parent)
	}
	p, err := proc.ReadStat(u.pid)
	u.start = strconv.FormatUint(p.Started, 10)
	return u, err
}

// sees reports whether a record's process may still run. In doubt, it does.
func (u user) sees(record string) bool {
	parts := strings.Split(record, ".")
	if len(parts) != 4 || parts[0] != u.boot {
		return false
	}
	them := user{parts[0], parts[1], parts[2], parts[3]}
	if them.view != u.view && them.view != unknownView && u.view != unknownView {
		return true
	}
	p, err := proc.ReadStat(them.pid)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH) {
		// With hidepid, /proc leaves out a container that runs as another user.
		pid, _ := strconv.Atoi(them.pid)
		return pid > 0 && u.view != unknownView && !errors.Is(unix.Kill(pid, 0), unix.ESRCH)
	}
	return err != nil || strconv.FormatUint(p.Started, 10) == them.start && !p.Ended
}

// hasUsers reports whether a recorded container still runs. With tidy, which
// needs the lock, it drops the records of the others.
func (u user) hasUsers(cache *os.File, tidy bool) (bool, error) {
	dir, err := openDir(cache, usersDir)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer dir.Close()
	records, err := readNames(dir, 0)
	live := false
	for _, record := range records {
		if u.sees(record) {
			live = true
		} else if tidy {
			_ = unix.Unlinkat(fd(dir), record, 0) // One that stays is only read again.
		}
	}
	return live, err
}

// mountedCaches returns the IDs of the caches that any process has mounted. That
// finds what outlives a container's first process, as is possible without a PID
// namespace. It cannot replace the records: a mount is out of sight before it is
// made, while the root is pivoted, and after a chroot.
func mountedCaches() (map[string]bool, error) {
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return nil, err
	}
	ids, seen := map[string]bool{}, map[string]bool{}
	for _, entry := range entries {
		if c := entry.Name()[0]; c < '0' || c > '9' {
			continue
		}
		dir := "/proc/" + entry.Name()
		namespace, _ := os.Readlink(dir + "/ns/mnt")
		root, _ := os.Readlink(dir + "/root")
		if namespace != "" && seen[namespace+root] {
			continue
		}
		table, err := os.ReadFile(dir + "/mountinfo")
		seen[namespace+root] = err == nil
		// Root is the source's path in its file system. The filter keeps no mount, as there can be thousands.
		_, _ = mountinfo.GetMountsFromReader(bytes.NewReader(table), func(m *mountinfo.Info) (skip, stop bool) {
			parts := strings.Split(m.Root, "/")
			if n := len(parts); n > 4 && parts[n-4] == cachesDir && parts[n-2] == toolsDir {
				ids[parts[n-3]] = true
			}
			return true, false
		})
	}
	return ids, nil
}
