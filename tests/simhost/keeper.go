package simhost

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// Two copies of the calling program keep a host: its PID 1, and a janitor
// outside it that removes the cgroups. Both act when their standard input, the
// lifeline, closes, as it does when the caller is killed. argv[0] gives the role.
const (
	initName    = "simhost-init"
	janitorName = "simhost-janitor"
)

func init() {
	var err error
	switch os.Args[0] {
	case initName:
		err = runInit()
	case janitorName:
		_, err = io.Copy(io.Discard, os.Stdin)
		err = errors.Join(err, removeCgroups(os.Args[1:]))
	default:
		// Keeps onThread off the main thread, which cannot end and would stay in the host.
		runtime.LockOSThread()
		return
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	// Not os.Exit, which a coverage build would use to write files.
	syscall.Exit(0)
}

// runInit mounts what only a member of the PID namespace can, then reaps
// orphans. When it exits, the kernel kills the rest of the namespace.
func runInit() error {
	signal.Ignore(unix.SIGCHLD, unix.SIGTERM, unix.SIGINT, unix.SIGHUP)
	if err := mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	if err := mount("tmpfs", stage, "tmpfs", 0, "mode=755"); err != nil {
		return err
	}
	// A user namespace may mount procfs only while one is in view that nothing
	// covers, and the simulated driver covers parts of the first.
	for _, dir := range []string{"/proc", private + "/proc"} {
		if err := mount("proc", stage+dir, "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
			return err
		}
	}
	if _, err := os.NewFile(3, "ready").Write([]byte{0}); err != nil {
		return err
	}
	_, err := io.Copy(io.Discard, os.Stdin)
	return err
}

func (h *Host) startKeepers() error {
	stdin, lifeline, err := os.Pipe()
	if err != nil {
		return err
	}
	defer stdin.Close()
	h.lifeline = lifeline
	keep := func(attr syscall.SysProcAttr, extra []*os.File, args ...string) error {
		attr.Setsid = true // out of reach of a signal to the caller's process group
		p, err := start(&exec.Cmd{Path: "/proc/self/exe", Args: args, Dir: "/", Stdin: stdin, ExtraFiles: extra, SysProcAttr: &attr})
		if err == nil {
			h.keepers = append(h.keepers, p)
		}
		return err
	}
	if err := keep(syscall.SysProcAttr{}, nil, append([]string{janitorName}, h.cgroups.dirs()...)...); err != nil {
		return err
	}
	if err := h.cgroups.create(); err != nil {
		return err
	}

	ready, readyW, err := os.Pipe()
	if err != nil {
		return err
	}
	defer ready.Close()
	pidfd := -1
	err = onThread(func() error {
		defer readyW.Close()
		if err := h.cgroups.joinV1(); err != nil {
			return err
		}
		attr := h.cgroups.childAttr()
		attr.Cloneflags |= namespaces
		attr.PidFD = &pidfd
		return keep(attr, []*os.File{readyW}, initName)
	})
	if err != nil {
		return err
	}
	h.pid1 = os.NewFile(uintptr(pidfd), "pidfd")
	if _, err := ready.Read(make([]byte, 1)); err != nil {
		return fmt.Errorf("wait for PID 1: %w", err)
	}
	return nil
}
