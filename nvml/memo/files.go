package memo

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// openTrusted opens a file of the given type that only this user can have written.
func openTrusted(dirfd int, name string, flags int, kind uint32) (fd int, size int64, err error) {
	// O_NONBLOCK: a FIFO in the file's place must not hold up a start.
	fd, err = unix.Openat(dirfd, name, flags|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return -1, 0, err
	}
	var st unix.Stat_t
	err = unix.Fstat(fd, &st)
	if err == nil && (st.Mode&unix.S_IFMT != kind || int(st.Uid) != os.Geteuid() || st.Mode&0o022 != 0) {
		err = fmt.Errorf("%s (owner %d, mode %#o) is not this user's alone: delete it", name, st.Uid, st.Mode)
	}
	if err != nil {
		unix.Close(fd)
		return -1, 0, err
	}
	return fd, st.Size, nil
}

// open opens the directory, in order to reach name in it.
func (d Dir) open(name string, create bool) (int, error) {
	if name == "" || strings.Contains(name, "/") {
		return -1, fmt.Errorf("%q is not a file name", name)
	}
	// With a trailing slash the kernel would follow a link despite O_NOFOLLOW.
	path := strings.TrimRight(d.Path, "/")
	if create {
		if err := os.MkdirAll(path, 0o755); err != nil {
			return -1, err
		}
	}
	fd, _, err := openTrusted(unix.AT_FDCWD, path, unix.O_PATH|unix.O_DIRECTORY, unix.S_IFDIR)
	return fd, err
}

func (d Dir) read(name string) ([]byte, error) {
	dirfd, err := d.open(name, false)
	if err != nil {
		return nil, err
	}
	defer unix.Close(dirfd)
	fd, size, err := openTrusted(dirfd, name, unix.O_RDONLY, unix.S_IFREG)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	if size > maxSize {
		return nil, unix.EFBIG
	}
	data := make([]byte, size)
	n, err := unix.Read(fd, data)
	if err == nil && n < len(data) {
		err = io.ErrUnexpectedEOF
	}
	return data, err
}

// write fills a nameless file and then links it, so that a kill leaves nothing
// behind. A link cannot replace, so readers see the old entry, none, or the new.
func (d Dir) write(name string, data []byte) error {
	dirfd, err := d.open(name, true)
	if err != nil {
		return err
	}
	defer unix.Close(dirfd)
	fd, err := unix.Openat(dirfd, ".", unix.O_TMPFILE|unix.O_WRONLY|unix.O_CLOEXEC, 0o600)
	nameless := !errors.Is(err, unix.EOPNOTSUPP)
	if !nameless {
		// On such a file system it is the checksum that hides a partial entry.
		_ = unix.Unlinkat(dirfd, name, 0) // The open reports what is in the way.
		fd, err = unix.Openat(dirfd, name, unix.O_CREAT|unix.O_EXCL|unix.O_WRONLY|unix.O_CLOEXEC, 0o600)
	}
	if err != nil {
		return err
	}
	f := os.NewFile(uintptr(fd), name)
	defer f.Close()
	if _, err := f.Write(data); err != nil || !nameless {
		return err
	}
	if err := unix.Unlinkat(dirfd, name, 0); err != nil && !errors.Is(err, unix.ENOENT) {
		return err
	}
	err = unix.Linkat(unix.AT_FDCWD, "/proc/self/fd/"+strconv.Itoa(fd), dirfd, name, unix.AT_SYMLINK_FOLLOW)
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
	if !d.enabled() || d.ReadOnly {
		return func() {}, nil
	}
	f, err := d.lock(name+".lock", wait)
	if err != nil {
		return func() {}, fmt.Errorf("lock %s in %s: %w", name, d.Path, err)
	}
	if err := d.tryStore(name); err != nil {
		f.Close()
		return func() {}, fmt.Errorf("lock %s in %s: it cannot be stored: %w", name, d.Path, err)
	}
	return func() { f.Close() }, nil
}

// trialSize is more than the inventory of the largest host takes.
const trialSize = 64 << 10

// tryStore goes through the steps of write without replacing the entry, which
// others may still be using. Only a real write finds every limit: free blocks
// and inodes, quotas, and the size of a file.
func (d Dir) tryStore(name string) error {
	dirfd, err := d.open(name, false)
	if err != nil {
		return err
	}
	defer unix.Close(dirfd)
	var st unix.Stat_t
	if unix.Fstatat(dirfd, name, &st, unix.AT_SYMLINK_NOFOLLOW) == nil && st.Mode&unix.S_IFMT == unix.S_IFDIR {
		return unix.EISDIR
	}
	fd, err := unix.Openat(dirfd, ".", unix.O_TMPFILE|unix.O_WRONLY|unix.O_CLOEXEC, 0o600)
	if errors.Is(err, unix.EOPNOTSUPP) {
		// The caller holds the lock, so nobody else uses this name.
		fd, err = unix.Openat(dirfd, name+".trial", unix.O_CREAT|unix.O_EXCL|unix.O_WRONLY|unix.O_CLOEXEC, 0o600)
		_ = unix.Unlinkat(dirfd, name+".trial", 0) // This also clears away what a killed process left.
	}
	if err != nil {
		return err
	}
	f := os.NewFile(uintptr(fd), name)
	defer f.Close()
	_, err = f.Write(make([]byte, trialSize))
	return err
}

func (d Dir) lock(name string, wait time.Duration) (*os.File, error) {
	dirfd, err := d.open(name, true)
	if err != nil {
		return nil, err
	}
	defer unix.Close(dirfd)
	fd, _, err := openTrusted(dirfd, name, unix.O_RDWR|unix.O_CREAT, unix.S_IFREG)
	if err != nil {
		return nil, err
	}
	f := os.NewFile(uintptr(fd), name)
	if unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB) == nil {
		return f, nil
	}
	// flock has no timeout, and polling would delay every waiter in turn.
	locked := make(chan error, 1)
	go func() {
		err := error(unix.EINTR)
		for errors.Is(err, unix.EINTR) {
			err = unix.Flock(fd, unix.LOCK_EX)
		}
		locked <- err
	}()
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
