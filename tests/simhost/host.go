// Package simhost runs commands and containers on a simulated GPU host.
//
// A Host has namespaces, cgroups and a root filesystem of its own. It shows the
// machine's /usr, /etc, /var and /opt through throw-away overlays, with an NVIDIA
// driver at its ordinary paths, real runc and crun, and the programs from bin/ in
// /usr/local/bin. Everything else, /tmp included, starts empty. Nothing done in it
// reaches the machine, and it vanishes even if the calling process is killed.
// It needs root. Hosts are cheap and can run side by side.
//
// All paths in this package are paths inside the host. Tests use package simtest,
// which turns errors into test failures.
package simhost

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/tests/assets"
	"github.com/gpuhook/gpuhook/tests/simgpu"
)

// Options describe a host. The zero value is a cgroup v2 host with
// DefaultMachine's GPUs and a CUDA toolkit's NVTX headers.
type Options struct {
	Cgroups Cgroups
	Driver  Driver
	// Machine describes the GPUs; nil means DefaultMachine, or with NoDriver, no kernel module.
	Machine *simgpu.Machine
	// NoNVTX leaves out the CUDA toolkit at /usr/local/cuda.
	NoNVTX bool
	// NoPrograms leaves out the programs from bin/.
	NoPrograms bool
	// Layers are more assets whose usr and etc are laid over the host's, first on top.
	// What they hold in usr/local stays hidden.
	Layers []*assets.Asset
}

// Paths and names that every host has.
const (
	// BinDir holds the programs from bin/.
	BinDir = "/usr/local/bin"
	// User is an unprivileged account, with subordinate IDs, a home and an XDG_RUNTIME_DIR.
	User = "tester"
	// UserID is User's UID and GID.
	UserID = 2000
)

// ErrUnavailable marks the errors of a machine that cannot provide the host asked for.
var ErrUnavailable = errors.New("simulated host unavailable")

// A Host is a running simulated host. Its methods may be called concurrently.
type Host struct {
	cgroups  cgroups
	lifeline *os.File // closing it ends both keepers
	keepers  []*Process
	pid1     *os.File // pidfd
	syslog   syslog

	mu      sync.Mutex
	machine simgpu.Machine
}

// New starts a host, and first fetches the assets that it lacks.
func New(o Options) (_ *Host, err error) {
	if os.Geteuid() != 0 {
		return nil, fmt.Errorf("%w: it needs root", ErrUnavailable)
	}
	h := &Host{machine: simgpu.Machine{ModuleUnloaded: true}}
	defer func() {
		if err != nil {
			err = errors.Join(fmt.Errorf("start simulated host: %w", err), h.Close())
		}
	}()
	src, err := findSources(o)
	if err != nil {
		return nil, err
	}
	if err := h.cgroups.plan(o.Cgroups); err != nil {
		return nil, err
	}
	if err := h.startKeepers(); err != nil {
		return nil, err
	}
	err = h.Do(func() error {
		if err := buildRoot(src, o); err != nil {
			return err
		}
		return errors.Join(h.cgroups.mount(), addUser(), raiseLoopback(), h.syslog.listen(),
			unix.Sethostname([]byte("simhost")),
			// As under systemd; it lets a test see a mount that leaks from a container.
			mount("", "/", "", unix.MS_REC|unix.MS_SHARED, ""))
	})
	if err != nil {
		return nil, err
	}
	return h, h.installDriver(o)
}

// Close ends every process of the host and removes its cgroups.
func (h *Host) Close() error {
	h.syslog.close()
	// All of these accept nil, which a failed New can leave.
	h.pid1.Close()
	h.cgroups.leaf.Close()
	h.lifeline.Close()
	var errs []error
	for _, p := range h.keepers {
		errs = append(errs, check(p.Wait()))
	}
	return errors.Join(errs...)
}

// Do runs fn as root on a thread that has entered the host, so that os.Symlink,
// os.ReadDir, unix.Mount, net.Dial and the like act there. Goroutines that fn
// starts are outside, and /proc/self does not exist. Start programs with Run or Start.
func (h *Host) Do(fn func() error) error { return h.enter(namespaces|unix.CLONE_NEWCGROUP, fn) }

// namespaces are those that all of a host's processes share.
const namespaces = unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC

func (h *Host) enter(flags int, fn func() error) error {
	return onThread(func() error {
		if err := h.cgroups.joinV1(); err != nil {
			return err
		}
		if err := unix.Setns(int(h.pid1.Fd()), flags); err != nil {
			return fmt.Errorf("enter simulated host: %w", err)
		}
		return fn()
	})
}

// onThread runs fn on a thread with its own root and working directory, which ends with it.
func onThread(fn func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		// Sent from a deferred call, since t.Fatal in fn ends the goroutine.
		err := errors.New("the function given to Do did not return")
		defer func() { done <- err }()
		if e := unix.Unshare(unix.CLONE_FS); e != nil {
			err = os.NewSyscallError("unshare", e)
			return
		}
		unix.Umask(0o022)
		err = fn()
	}()
	return <-done
}

func addUser() error {
	home, run := "/home/"+User, fmt.Sprint("/run/user/", UserID)
	subIDs := fmt.Appendf(nil, "%s:%d:%d\n", User, subID, idCount)
	return errors.Join(
		prependLine("/etc/passwd", fmt.Sprintf("%s:x:%d:%[2]d::%s:/bin/sh", User, UserID, home)),
		prependLine("/etc/group", fmt.Sprintf("%s:x:%d:", User, UserID)),
		os.WriteFile("/etc/subuid", subIDs, 0o644), os.WriteFile("/etc/subgid", subIDs, 0o644),
		os.Mkdir(home, 0o755), os.Chown(home, UserID, UserID),
		os.Mkdir("/run/user", 0o755), os.Mkdir(run, 0o700), os.Chown(run, UserID, UserID),
	)
}

// prependLine puts the line first, where it wins over a machine's account of the same name or ID.
func prependLine(path, line string) error {
	old, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return os.WriteFile(path, append([]byte(line+"\n"), old...), 0o644)
}

func raiseLoopback() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("socket", err)
	}
	defer unix.Close(fd)
	req, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	req.SetUint16(unix.IFF_UP)
	return os.NewSyscallError("raise lo", unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, req))
}
