// Package hostfile opens the host's files for the work of a warm start. Package
// os offers each file to Go's network poller, which takes five system calls, and
// sets that poller up for the first.
package hostfile

import (
	"errors"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// Open is os.OpenFile for a file that exists. O_NONBLOCK applies to the opening alone.
func Open(name string, flags int) (*os.File, error) {
	fd, err := -1, error(unix.EINTR)
	for errors.Is(err, unix.EINTR) {
		fd, err = unix.Open(name, flags|unix.O_CLOEXEC, 0)
	}
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	if flags&unix.O_NONBLOCK != 0 {
		_ = unix.SetNonblock(fd, false) // Failing that, the poller gets the file after all.
	}
	return os.NewFile(uintptr(fd), name), nil
}

// Read is os.ReadFile.
func Read(name string) ([]byte, error) {
	f, err := Open(name, unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(f)
}
