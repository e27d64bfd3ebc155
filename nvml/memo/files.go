package memo

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/internal/hostfile"
)

// openTrusted opens a file of the given type that only this user can have written.
func openTrusted(dirfd int, name string, flags int, kind uint32) (*os.File, error) {
	// O_NONBLOCK: a FIFO in the file's place must not hold up a start.
	fd, err := unix.Openat(dirfd, name, flags|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return nil, err
	}
	var st unix.Stat_t
	err = unix.Fstat(fd, &st)
	if err == nil && (st.Mode&unix.S_IFMT != kind || int(st.Uid) != os.Geteuid() || st.Mode&0o022 != 0) {
		err = fmt.Errorf("%s (owner %d, mode %#o) is not this user's alone: delete it", name, st.Uid, st.Mode)
	}
	if err != nil {
		unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}

// within opens the directory, for work to reach name in it.
func (d Dir) within(name string, create bool, work func(dirfd int) error) error {
	if name == "" || strings.Contains(name, "/") {
		return fmt.Errorf("%q is not a file name", name)
	}
	// With a trailing slash the kernel would follow a link despite O_NOFOLLOW.
	path := strings.TrimRight(d.Path, "/")
	if create {
		if err := os.MkdirAll(path, 0o755); err != nil {
			return err
		}
	}
	dir, err := openTrusted(unix.AT_FDCWD, path, unix.O_PATH|unix.O_DIRECTORY, unix.S_IFDIR)
	if err != nil {
		return err
	}
	defer dir.Close()
	return work(int(dir.Fd()))
}

// read stops one byte past maxSize, so that the caller can tell a file that is too large.
func (d Dir) read(name string) (data []byte, err error) {
	err = d.within(name, false, func(dirfd int) error {
		f, err := openTrusted(dirfd, name, unix.O_RDONLY, unix.S_IFREG)
		if err != nil {
			return err
		}
		defer f.Close()
		data, err = io.ReadAll(io.LimitReader(f, maxSize+1))
		return err
	})
	return data, err
}

// newFile makes a file that has no name. Where the file system cannot, the file replaces the one named fallback.
func newFile(dirfd int, fallback string) (f *os.File, nameless bool, err error) {
	fd, err := unix.Openat(dirfd, ".", unix.O_TMPFILE|unix.O_WRONLY|unix.O_CLOEXEC, 0o600)
	if nameless = !errors.Is(err, unix.EOPNOTSUPP); !nameless {
		_ = unix.Unlinkat(dirfd, fallback, 0) // The open reports what is in the way.
		fd, err = unix.Openat(dirfd, fallback, unix.O_CREAT|unix.O_EXCL|unix.O_WRONLY|unix.O_CLOEXEC, 0o600)
	}
	if err != nil {
		return nil, false, err
	}
	return os.NewFile(uintptr(fd), fallback), nameless, nil
}

// write fills a nameless file and then links it, so that a kill leaves nothing
// behind. A link cannot replace, so readers see the old entry, none, or the new.
// If the file has a name from the start, it is the checksum that hides a partial entry.
func write(dirfd int, name string, data []byte) error {
	f, nameless, err := newFile(dirfd, name)
	if err != nil {
		return err
	}
	defer f.Close()
	if _, err := f.Write(data); err != nil || !nameless {
		return err
	}
	if err := unix.Unlinkat(dirfd, name, 0); err != nil && !errors.Is(err, unix.ENOENT) {
		return err
	}
	err = unix.Linkat(unix.AT_FDCWD, fmt.Sprint("/proc/self/fd/", f.Fd()), dirfd, name, unix.AT_SYMLINK_FOLLOW)
	if errors.Is(err, unix.EEXIST) {
		return nil // Another writer's entry is as new as ours.
	}
	return err
}

// Lock waits up to wait for other holders of name, so that one process works
// out a value while the rest wait and then Load it. The lock only saves work:
// after an error, carry on without it. unlock is never nil. A process that dies
// releases its locks.
//
// If the entry could not be stored, as on a full disk, the lock is given up at
// once: the rest would wait for nothing, and then take their turns one by one.
func (d Dir) Lock(name string, wait time.Duration) (unlock func(), err error) {
	unlock = func() {}
	if !d.enabled() || d.ReadOnly {
		return unlock, nil
	}
	err = d.within(name, true, func(dirfd int) error {
		f, err := lock(dirfd, name+".lock", wait)
		if err != nil {
			return err
		}
		if err := tryStore(dirfd, name); err != nil {
			f.Close()
			return fmt.Errorf("it cannot be stored: %w", err)
		}
		unlock = func() { f.Close() }
		return nil
	})
	if err != nil {
		err = fmt.Errorf("lock %s in %s: %w", name, d.Path, err)
	}
	return unlock, err
}

// trialSize is more than the inventory of the largest host takes.
const trialSize = 64 << 10

// tryStore goes through the steps of write without replacing the entry, which
// others may still be using. Only a real write finds every limit: free blocks
// and inodes, quotas, and the size of a file.
func tryStore(dirfd int, name string) error {
	var st unix.Stat_t
	if unix.Fstatat(dirfd, name, &st, unix.AT_SYMLINK_NOFOLLOW) == nil && st.Mode&unix.S_IFMT == unix.S_IFDIR {
		return unix.EISDIR
	}
	// The caller holds the lock, so nobody else uses this name.
	f, _, err := newFile(dirfd, name+".trial")
	if err != nil {
		return err
	}
	defer f.Close()
	_ = unix.Unlinkat(dirfd, name+".trial", 0) // It usually has no name.
	_, err = f.Write(make([]byte, trialSize))
	return err
}

func lock(dirfd int, name string, wait time.Duration) (*os.File, error) {
	f, err := openTrusted(dirfd, name, unix.O_RDWR|unix.O_CREAT, unix.S_IFREG)
	if err != nil || unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil {
		return f, err
	}
	// flock has no timeout, and polling would delay every waiter in turn.
	locked := make(chan error, 1)
	go func() { locked <- hostfile.Lock(f) }()
	select {
	case err := <-locked:
		if err != nil {
			f.Close()
			return nil, err
		}
		return f, nil
	case <-time.After(wait):
		go func() {
			<-locked
			f.Close()
		}()
		return nil, fmt.Errorf("still held after %v: %w", wait, os.ErrDeadlineExceeded)
	}
}
