package simhost

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// A Cmd is a command to run in a host.
type Cmd struct {
	// Args[0] is a path, or a name on the default PATH.
	Args []string
	// Env adds to, or replaces, PATH and HOME, and for UserID, USER and XDG_RUNTIME_DIR.
	Env []string
	// Dir is the working directory; the default is /.
	Dir string
	// UID is the user and the group.
	UID   int
	Stdin io.Reader
	// ExtraFiles become descriptors 3 and up.
	ExtraFiles []*os.File
	// Timeout is how long Run waits before it kills the command; the default is two minutes.
	Timeout time.Duration
}

// A Result is what a command left.
type Result struct {
	Args           []string
	Stdout, Stderr string
	// ExitCode is 128 plus the signal for a command that was killed.
	ExitCode int

	// RuntimeLog holds, for a bundle's commands, the messages in the runtime's
	// --log file, one a line. Engines show these to the user.
	RuntimeLog string
	// HookStderr holds, under crun, what hooks wrote to standard error. crun
	// discards that unless asked, so a user does not see it.
	HookStderr string
}

// String shows the whole result, for a failure message.
func (r Result) String() string {
	s := fmt.Sprintf("%s: exit code %d", strings.Join(r.Args, " "), r.ExitCode)
	for _, part := range [][2]string{{"stdout", r.Stdout}, {"stderr", r.Stderr}, {"runtime log", r.RuntimeLog}, {"hook stderr", r.HookStderr}} {
		if part[1] != "" {
			s += "\n--- " + part[0] + "\n" + strings.TrimSuffix(part[1], "\n")
		}
	}
	return s
}

// Err returns an error that shows the result, unless the exit code is 0.
func (r Result) Err() error {
	if r.ExitCode != 0 {
		return errors.New(r.String())
	}
	return nil
}

func check(r Result, err error) error { return cmp.Or(err, r.Err()) }

// Run runs a command to its end. A non-zero exit code is not an error.
func (h *Host) Run(c Cmd) (Result, error) {
	p, err := h.Start(c)
	if err != nil {
		return Result{}, err
	}
	timeout := cmp.Or(c.Timeout, 2*time.Minute)
	select {
	case <-p.done:
		return p.Wait()
	case <-time.After(timeout):
		_ = p.Signal(unix.SIGKILL) // fails only if it has just ended
		r, _ := p.Wait()
		return r, fmt.Errorf("killed after %s: %s", timeout, r)
	}
}

// Sh runs a script with "sh -e" as root and returns its output. A non-zero exit code is an error.
func (h *Host) Sh(script string) (string, error) {
	r, err := h.Run(Cmd{Args: []string{"sh", "-ec", script}})
	return r.Stdout, check(r, err)
}

// Start starts a command, such as a daemon. It ends with the host at the latest.
func (h *Host) Start(c Cmd) (p *Process, err error) {
	env := []string{"PATH=" + defaultPath, "HOME=/root"}
	if c.UID == UserID {
		env = append(env, "HOME=/home/"+User, "USER="+User, fmt.Sprint("XDG_RUNTIME_DIR=/run/user/", UserID))
	}
	attr := h.cgroups.childAttr()
	if c.UID != 0 {
		attr.Credential = &syscall.Credential{Uid: uint32(c.UID), Gid: uint32(c.UID)}
	}
	err = h.enter(namespaces, func() (err error) {
		p, err = start(&exec.Cmd{
			Path: lookPath(c.Args[0]), Args: c.Args, Env: append(env, c.Env...), Dir: c.Dir,
			Stdin: c.Stdin, ExtraFiles: c.ExtraFiles, SysProcAttr: &attr,
		})
		return err
	})
	return p, err
}

// lookPath is exec.LookPath for the host's PATH. A name that it cannot find fails at exec.
func lookPath(name string) string {
	if !strings.Contains(name, "/") {
		for _, dir := range filepath.SplitList(defaultPath) {
			if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
				return path
			}
		}
	}
	return name
}

// A Process is a started command.
type Process struct {
	cmd *exec.Cmd
	// Files and not pipes, so that a detached container that inherits them holds nothing up.
	stdout, stderr *os.File
	done           chan struct{}
	err            error
}

func start(cmd *exec.Cmd) (*Process, error) {
	p := &Process{cmd: cmd, done: make(chan struct{})}
	for _, f := range []**os.File{&p.stdout, &p.stderr} {
		fd, err := unix.MemfdCreate("output", unix.MFD_CLOEXEC)
		if err != nil {
			return nil, os.NewSyscallError("memfd_create", err)
		}
		*f = os.NewFile(uintptr(fd), "output")
		if _, err := unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_APPEND); err != nil {
			return nil, os.NewSyscallError("fcntl", err)
		}
	}
	cmd.Stdout, cmd.Stderr = p.stdout, p.stderr
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	// Always reaped, since a PID namespace cannot end while it holds a zombie.
	go func() {
		defer close(p.done)
		if err := cmd.Wait(); cmd.ProcessState == nil {
			p.err = err
		}
	}()
	return p, nil
}

// Signal sends a signal to the process.
func (p *Process) Signal(sig os.Signal) error { return p.cmd.Process.Signal(sig) }

// Done is closed when the process has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Output returns what the process has written so far.
func (p *Process) Output() (stdout, stderr string) {
	read := func(f *os.File) string {
		data, _ := io.ReadAll(io.NewSectionReader(f, 0, 1<<40)) // reading memory cannot fail
		return string(data)
	}
	return read(p.stdout), read(p.stderr)
}

// Wait waits for the process to end. A non-zero exit code is not an error.
func (p *Process) Wait() (Result, error) {
	<-p.done
	if p.err != nil {
		return Result{}, p.err
	}
	r := Result{Args: p.cmd.Args, ExitCode: p.cmd.ProcessState.ExitCode()}
	if status := p.cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
		r.ExitCode = 128 + int(status.Signal())
	}
	r.Stdout, r.Stderr = p.Output()
	return r, nil
}
