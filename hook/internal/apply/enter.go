package apply

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/hook/internal/rootfs"
	"github.com/gpuhook/gpuhook/spec"
)

// Container is a container that a runtime is creating.
type Container struct {
	Bundle *spec.Bundle
	// Inside is set for a createContainer hook, which the runtime has put in the container's
	// namespaces. Any other hook has the container's first process in PID.
	Inside bool
	PID    int
	IDs    model.IDs
	// NewLinks is set if this start has made a link in the host's /dev/char.
	NewLinks bool
}

// Enter runs work in the container's mount namespace, on a thread that then ends. The root
// is not pivoted yet, so the host's files are still at their paths there.
func Enter(c Container, work func(*rootfs.Root) error) error {
	dir, err := c.Bundle.Rootfs()
	if err != nil {
		return err
	}
	return Outside(func() error {
		runtime.LockOSThread() // Never unlocked: no other goroutine may get this thread.
		root, err := openRoot(c, dir)
		if err != nil {
			return err
		}
		defer root.Close()
		return work(root)
	})
}

// Outside runs f, for the work of Enter, in the namespaces and with the credentials
// that we were started with. A new goroutine never gets Enter's thread.
func Outside(f func() error) error { return <-background(f) }

func background(f func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	return done
}

func openRoot(c Container, dir string) (*rootfs.Root, error) {
	// setns needs this, and it makes the umask this thread's own.
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return nil, fmt.Errorf("detach thread: %w", err)
	}
	unix.Umask(0)
	var outside unix.Stat_t
	if !c.Inside {
		//nolint:forbidigo // The root's own path comes from the engine.
		if err := unix.Stat(dir, &outside); err != nil {
			return nil, fmt.Errorf("open rootfs %s: %w", dir, err)
		}
		if err := joinMountNamespace(c.PID); err != nil {
			return nil, err
		}
	}
	options, err := rootOptions(c)
	if err != nil {
		return nil, err
	}
	root, err := rootfs.Open(dir, options)
	if err == nil && !c.Inside && !root.Is(&outside) {
		root.Close()
		return nil, fmt.Errorf("open rootfs %s: a volume is mounted over the container's root", dir)
	}
	return root, err
}

func rootOptions(c Container) (rootfs.Options, error) {
	config := &c.Bundle.Config
	process, err := c.IDs.Process(config.Process)
	options := rootfs.Options{
		Mounts: slices.Clone(config.Mounts), Label: config.Linux.MountLabel,
		MaskedPaths: config.Linux.MaskedPaths, ReadOnlyPaths: config.Linux.ReadonlyPaths,
		Owner:        &rootfs.Credentials{UID: process.Root.UID, GID: process.Root.GID, Capabilities: rootfs.AllCapabilities},
		User:         &rootfs.Credentials{UID: process.User.UID, GID: process.User.GID, Groups: process.Groups},
		SwitchesUser: process.SwitchesUser,
	}
	// A capability held in another user namespace is worth less than ours, so it counts as none.
	if process.OverridesModes && !c.IDs.Mapped() {
		options.User.Capabilities = 1 << unix.CAP_DAC_OVERRIDE
	}
	for i, m := range options.Mounts {
		// The source of a bind may be relative to the bundle.
		if !filepath.IsAbs(m.Source) {
			options.Mounts[i].Source = filepath.Join(c.Bundle.Dir, m.Source)
		}
	}
	return options, err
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
			return model.ErrNoMountNamespace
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
