package engines

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/internal/hostfile"
	"github.com/gpuhook/gpuhook/internal/symlink"
)

// maxFileSize is far above any engine's settings; containerd's full default is 10 kB.
const maxFileSize = 4 << 20

// readFile returns nil for a missing file, and never for an empty one.
func readFile(path string) ([]byte, error) {
	data, err := hostfile.Read(path, maxFileSize+1)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case len(data) > maxFileSize:
		return nil, fmt.Errorf("read %s: larger than %d MiB, so not a file of settings", path, maxFileSize>>20)
	}
	return data, err
}

// resolve follows the links in an absolute path whose end may not exist yet.
// We replace what a link points to, never the link.
func resolve(path string) (string, error) {
	if resolved, err := filepath.EvalSymlinks(path); !errors.Is(err, fs.ErrNotExist) {
		return resolved, err
	}
	return symlink.Follow(path, func(name string) string {
		target, _ := os.Readlink(name) // It is empty for a missing file too.
		return target
	}), nil
}

// stagingPath is where a file's next content waits. The name is fixed, which
// the lock makes safe, so that the next run clears what a killed one left.
// Random names would pile up in crio.conf.d, where CRI-O reads every file.
func stagingPath(path string) string {
	return filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".gpuhook-new")
}

// stage writes the next content of path. It takes the mode, owner and extended
// attributes (SELinux label, ACL) of the present file; a new file gets mode.
func stage(path string, content []byte, mode fs.FileMode) (err error) {
	staged := stagingPath(path)
	if err := remove(staged); err != nil {
		return err
	}
	f, err := os.OpenFile(staged, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return fmt.Errorf("write %s: %w", path, errors.Unwrap(err))
	}
	defer func() {
		if err = errors.Join(err, f.Close()); err != nil {
			err = errors.Join(fmt.Errorf("write %s: %w", path, err), remove(staged))
		}
	}()
	if _, err := f.Write(content); err != nil {
		return errors.Unwrap(err)
	}
	if old, err := os.Stat(path); err == nil {
		mode = old.Mode()
		if stat, ok := old.Sys().(*syscall.Stat_t); ok {
			if err := f.Chown(int(stat.Uid), int(stat.Gid)); err != nil {
				return fmt.Errorf("keep its owner: %w", errors.Unwrap(err))
			}
		}
		if err := copyAttributes(path, f); err != nil {
			return err
		}
	}
	return errors.Join(f.Chmod(mode), f.Sync())
}

func copyAttributes(from string, to *os.File) error {
	buffer := make([]byte, 64<<10) // the kernel's limit, for the list and for a value
	n, err := unix.Listxattr(from, buffer)
	if err != nil {
		return nil //nolint:nilerr // the file system has none
	}
	for name := range strings.SplitSeq(string(buffer[:n]), "\x00") {
		if name == "" || name == "security.ima" || name == "security.evm" { // these sign the old content
			continue
		}
		n, err := unix.Getxattr(from, name, buffer)
		if err == nil {
			err = unix.Fsetxattr(int(to.Fd()), name, buffer[:n], 0)
		}
		if err != nil && !errors.Is(err, unix.ENOTSUP) {
			return fmt.Errorf("keep attribute %s: %w", name, err)
		}
	}
	return nil
}

// publish puts staged content in place, durably.
func publish(path string) error {
	if err := unix.Rename(stagingPath(path), path); err != nil {
		return errors.Join(fmt.Errorf("replace %s: %w", path, err), remove(stagingPath(path)))
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// writePrivate writes a record or a backup with mode 0600, since an engine's settings can hold passwords.
func writePrivate(path string, content []byte) error {
	if err := stage(path, content, 0o600); err != nil {
		return err
	}
	return publish(path)
}

func remove(path string) error {
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return nil // on a read-only file system, unlink would fail with another error
	}
	return os.Remove(path)
}

// lock waits until no other run is writing. The kernel releases the lock of a
// killed run. Unlocking removes the state directory if it is empty.
func (h Host) lock() (unlock func(), err error) {
	for range 1000 {
		var dir *os.File
		if dir, err = h.lockStateDir(); errors.Is(err, fs.ErrNotExist) {
			continue // the run before us removed it
		} else if err != nil {
			break
		}
		return func() {
			if unix.Rmdir(h.StateDir) == nil {
				_ = unix.Rmdir(filepath.Dir(h.StateDir)) // it may hold other state
			}
			dir.Close()
		}, nil
	}
	return nil, fmt.Errorf("lock records: %w", err)
}

func (h Host) lockStateDir() (*os.File, error) {
	if err := hostfile.MakeDirs(filepath.Dir(h.StateDir)); err != nil {
		return nil, err
	}
	dir, err := hostfile.LockDir(h.StateDir, 0o700)
	if err != nil {
		return nil, err
	}
	held, _ := dir.Stat()
	if named, _ := os.Stat(h.StateDir); !os.SameFile(held, named) {
		dir.Close()
		return nil, fs.ErrNotExist
	}
	return dir, nil
}
