package cachestore

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

var errMount = errors.New("something is mounted there; unmount it")

func fd(f *os.File) int { return int(f.Fd()) }

func fileError(op, name string, err error) error {
	if err == nil {
		return nil
	}
	// A container may have chosen the name, and a terminal may show it.
	return fmt.Errorf("%s %.100q: %w", op, name, err)
}

// openFile opens one name in a directory, and follows no link.
func openFile(dir *os.File, name string, flags int) (*os.File, error) {
	n, err := unix.Openat(fd(dir), name, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return nil, fileError("open", name, err)
	}
	return os.NewFile(uintptr(n), name), nil
}

// findDir returns an O_PATH descriptor of a directory on the same mount as dir.
func findDir(dir *os.File, name string) (*os.File, error) {
	found, err := openFile(dir, name, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	// "." cannot be renamed, but the kernel first compares the two mounts. Unlike
	// device numbers that sees a bind, and unlike mount ids it needs no new kernel.
	if errors.Is(unix.Renameat(fd(dir), ".", fd(found), "."), unix.EXDEV) {
		found.Close()
		return nil, fileError("open", name, errMount)
	}
	return found, nil
}

// openDir opens a directory, if we may both list and search it.
func openDir(dir *os.File, name string) (*os.File, error) {
	found, err := findDir(dir, name)
	if err != nil {
		return nil, err
	}
	defer found.Close()
	n, err := unix.Openat(fd(found), ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fileError("open", name, err)
	}
	return os.NewFile(uintptr(n), name), nil
}

// forceDir is openDir for a directory that is being deleted. A user other than
// root has to lift the modes that a container set.
func forceDir(dir *os.File, name string) (*os.File, error) {
	found, err := findDir(dir, name)
	if err != nil {
		return nil, err
	}
	defer found.Close()
	// fchmod takes no O_PATH descriptor. If this fails, so does what needs it.
	_ = unix.Chmod("/proc/self/fd/"+strconv.Itoa(fd(found)), 0o700)
	return openDir(dir, name)
}

func mkdir(dir *os.File, name string) error {
	if err := unix.Mkdirat(fd(dir), name, 0o700); !errors.Is(err, fs.ErrExist) {
		return fileError("create folder", name, err)
	}
	return nil
}

// ensureDir opens a directory of ours, which it creates if need be.
func ensureDir(dir *os.File, name string) (*os.File, error) {
	if err := mkdir(dir, name); err != nil {
		return nil, err
	}
	return openDir(dir, name)
}

// readNames returns a directory's next names, up to a limit; 0 means all.
func readNames(dir *os.File, limit int) ([]string, error) {
	names, err := dir.Readdirnames(limit)
	if errors.Is(err, io.EOF) {
		return nil, nil
	}
	return names, err
}

// readSmall reads the start of a file of ours.
func readSmall(dir *os.File, name string) (string, error) {
	f, err := openFile(dir, name, unix.O_RDONLY|unix.O_NONBLOCK)
	if err != nil {
		return "", err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, 256))
	return string(data), err
}

func lstat(dir *os.File, name string) (st unix.Stat_t, err error) {
	err = unix.Fstatat(fd(dir), name, &st, unix.AT_SYMLINK_NOFOLLOW)
	return st, fileError("find", name, err)
}
