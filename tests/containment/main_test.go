// Package containment gives the hook and the shim odd images and oversized
// input, and checks that they keep to the container's root. All of it happens
// in simulated hosts, on files that the tests make.
package containment

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

const (
	hookProgram = simhost.BinDir + "/gpuhook-prestart"
	gpu0        = "NVIDIA_VISIBLE_DEVICES=0"
	// wrapper is this test program, copied into a host: "wrapper MODE PROGRAM ARG...".
	wrapper = "/usr/local/bin/wrapper"
)

var (
	plain   = simhost.Via{Door: simhost.Plain}
	viaHook = simhost.Via{Door: simhost.CreateRuntime}
)

func TestMain(m *testing.M) {
	if os.Args[0] != wrapper {
		m.Run()
		return
	}
	var err error
	switch mode, argv := os.Args[1], os.Args[2:]; mode {
	case "ENOSYS":
		err = runOnOldKernel(unix.ENOSYS, argv)
	case "EPERM":
		err = runOnOldKernel(unix.EPERM, argv)
	default:
		err = measure(argv)
	}
	fmt.Fprintln(os.Stderr, "wrapper:", err)
	os.Exit(125)
}

func installWrapper(t *testing.T, h *simtest.Host) {
	self, err := os.Executable()
	simtest.Check(t, err)
	simtest.Check(t, h.CopyIn(self, wrapper))
}

// runOnOldKernel becomes a program for which the newer file and mount calls fail.
func runOnOldKernel(errno unix.Errno, argv []string) error {
	calls := []uint32{
		unix.SYS_OPENAT2, unix.SYS_STATX, unix.SYS_FACCESSAT2, unix.SYS_OPEN_TREE, unix.SYS_MOVE_MOUNT,
		unix.SYS_FSOPEN, unix.SYS_FSCONFIG, unix.SYS_FSMOUNT, unix.SYS_FSPICK, unix.SYS_MOUNT_SETATTR,
		unix.SYS_PIDFD_OPEN, unix.SYS_STATMOUNT, unix.SYS_LISTMOUNT,
	}
	filter := []unix.SockFilter{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}}
	for _, call := range calls {
		filter = append(filter,
			unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: call, Jf: 1},
			unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(errno)})
	}
	filter = append(filter, unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW})
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	runtime.LockOSThread()
	if os.Geteuid() != 0 {
		if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
			return err
		}
	}
	if _, _, e := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); e != 0 {
		return os.NewSyscallError("seccomp", e)
	}
	if _, err := unix.Openat2(unix.AT_FDCWD, "/", &unix.OpenHow{Flags: unix.O_PATH}); err != errno { //nolint:errorlint // A bare errno.
		return fmt.Errorf("the filter does not block openat2: %w", err)
	}
	return syscall.Exec(argv[0], argv, os.Environ())
}

// measure runs a program, and prints its peak memory in KiB and its time. It
// is a process of its own because a child's peak starts at its parent's.
func measure(argv []string) error {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdin, cmd.Stderr = os.Stdin, os.Stderr
	began := time.Now()
	if err := cmd.Run(); cmd.ProcessState == nil {
		return err
	}
	fmt.Println(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss, time.Since(began).Round(time.Millisecond))
	os.Exit(cmd.ProcessState.ExitCode())
	return nil
}

func equal(t *testing.T, what, got, want string) {
	t.Helper()
	if got = strings.TrimSpace(got); got != want {
		t.Errorf("%s: got\n%s\nwant\n%s", what, got, want)
	}
}
