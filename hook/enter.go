package hook

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/hook/internal/rootfs"
	"github.com/gpuhook/gpuhook/spec"
)

// entered is a container as seen from inside its mount namespace, before its
// root is pivoted. The host's files are still at their paths there.
type entered struct {
	root *rootfs.Root
	ids  identity
}

var errNoMountNamespace = errors.New("the container has no mount namespace of its own, so our mounts would reach others: " +
	`add {"type": "mount"} to linux.namespaces, with no path`)

func checkEnterable(b *spec.Bundle) error {
	if err := b.CheckStages(); err != nil {
		return err
	}
	if !slices.Contains(b.Config.Linux.Namespaces, specs.LinuxNamespace{Type: specs.MountNamespace}) {
		return errNoMountNamespace
	}
	return nil
}

// enter runs work in the container's mount namespace, on a thread that then ends.
func (h *Host) enter(c Container, work func(entered) error) error {
	b := c.Bundle
	if err := checkEnterable(b); err != nil {
		return err
	}
	dir, err := b.Rootfs()
	if err != nil {
		return err
	}
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // Never unlocked: no other goroutine may get this thread.
		done <- func() error {
			at, err := h.join(c, dir)
			if err != nil {
				return err
			}
			defer at.root.Close()
			return work(at)
		}()
	}()
	return <-done
}

// onOtherThread runs f, for the work of enter, in the namespaces and with the
// credentials that we were started with: no other goroutine gets enter's thread.
func onOtherThread(f func() error) error {
	done := make(chan error)
	go func() { done <- f() }()
	return <-done
}

func (h *Host) join(c Container, dir string) (at entered, err error) {
	// setns needs this, and it makes the umask this thread's own.
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return at, fmt.Errorf("detach thread: %w", err)
	}
	unix.Umask(0)
	var outside unix.Stat_t
	inside := h.options.Stage == spec.CreateContainer
	if !inside {
		//nolint:forbidigo // The root's own path comes from the engine.
		if err := unix.Stat(dir, &outside); err != nil {
			return at, fmt.Errorf("open rootfs %s: %w", dir, err)
		}
		if err := joinMountNamespace(c.PID); err != nil {
			return at, err
		}
		if at.ids, err = identityOf(c.PID); err != nil {
			return at, fmt.Errorf("read the container's user namespace: %w", err)
		}
	}
	config := &c.Bundle.Config
	options := rootfs.Options{
		Mounts: slices.Clone(config.Mounts), Label: config.Linux.MountLabel,
		MaskedPaths: config.Linux.MaskedPaths, ReadOnlyPaths: config.Linux.ReadonlyPaths,
	}
	for i, m := range options.Mounts {
		// The source of a bind may be relative to the bundle.
		if !filepath.IsAbs(m.Source) {
			options.Mounts[i].Source = filepath.Join(c.Bundle.Dir, m.Source)
		}
	}
	if options.Owner, options.User, err = at.ids.credentials(config.Process); err != nil {
		return at, err
	}
	if at.root, err = rootfs.Open(dir, options); err != nil {
		return at, err
	}
	if !inside && !at.root.Is(&outside) {
		at.root.Close()
		return at, fmt.Errorf("open rootfs %s: a volume is mounted over the container's root", dir)
	}
	return at, nil
}

//nolint:forbidigo // The host's /proc.
func joinMountNamespace(pid int) error {
	if pid <= 1 {
		return fmt.Errorf(`read container state: "pid" is %d, which is no container's process; a createContainer hook must be given that stage as its argument`, pid)
	}
	file := "/proc/" + strconv.Itoa(pid) + "/ns/mnt"
	fd, err := unix.Open(file, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		defer unix.Close(fd)
		var theirs, ours unix.Stat_t
		if err := errors.Join(unix.Fstat(fd, &theirs), unix.Stat("/proc/thread-self/ns/mnt", &ours)); err != nil {
			return fmt.Errorf("compare mount namespaces: %w", err)
		}
		if theirs.Dev == ours.Dev && theirs.Ino == ours.Ino {
			return errNoMountNamespace
		}
		err = unix.Setns(fd, unix.CLONE_NEWNS)
	}
	switch {
	case errors.Is(err, os.ErrPermission) && os.Geteuid() != 0:
		return fmt.Errorf("enter the container's mount namespace: %w; under a rootless runtime, register the hook as createContainer", err)
	case errors.Is(err, os.ErrNotExist):
		return fmt.Errorf("enter the container's mount namespace: process %d does not exist", pid)
	case err != nil:
		return fmt.Errorf("enter the container's mount namespace %s: %w", file, err)
	}
	return nil
}

// isPrepared looks for our tmpfs, which no file or variable of the image's can imitate.
func isPrepared(root *rootfs.Root) bool {
	for _, dir := range ourFolders {
		if root.IsOurTmpfs(dir) {
			return true
		}
	}
	return false
}

// Prepared reports whether a running container has mounts of ours.
func Prepared(pid int) (bool, error) {
	//nolint:forbidigo // The host's /proc.
	mounts, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/mountinfo")
	return bytes.Contains(mounts, []byte(" - tmpfs "+rootfs.Source+" ")), err
}
