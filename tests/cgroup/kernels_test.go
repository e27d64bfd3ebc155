package cgroup

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"testing"
	"unsafe"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

// A quirk is how another kernel answers one bpf(2) command whose argument has at
// least minSize bytes. Run under a quirk's name, this program executes the hook
// behind a seccomp filter that answers so.
type quirk struct {
	command, minSize uint32
	errno            unix.Errno
}

var quirks = map[string]quirk{
	// Before Linux 5.6 the argument ends ahead of the filter to replace.
	"no-replace": {unix.BPF_PROG_ATTACH, 20, unix.EINVAL},
	// A hardened kernel succeeds, and fills in no code.
	"no-read-back": {unix.BPF_OBJ_GET_INFO_BY_FD, 0, 0},
}

func TestMain(m *testing.M) {
	if q, ok := quirks[os.Args[0]]; ok {
		fmt.Fprintln(os.Stderr, q.execHook())
		os.Exit(1)
	}
	m.Run()
}

func (q quirk) execHook() error {
	const (
		load    = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS
		equal   = unix.BPF_JMP | unix.BPF_JEQ
		atLeast = unix.BPF_JMP | unix.BPF_JGE
		// Offsets in struct seccomp_data.
		number, firstArg, thirdArg = 0, 16, 32
	)
	filter := []unix.SockFilter{
		{Code: load, K: number},
		{Code: equal, K: unix.SYS_BPF, Jf: 5},
		{Code: load, K: firstArg},
		{Code: equal, K: q.command, Jf: 3},
		{Code: load, K: thirdArg},
		{Code: atLeast, K: q.minSize, Jf: 1},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ERRNO | uint32(q.errno)},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	runtime.LockOSThread()
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return errno
	}
	return unix.Exec(simhost.BinDir+"/gpuhook-prestart", []string{"gpuhook-prestart", "createRuntime"}, os.Environ())
}

// quirkyBundle returns a container whose hook meets the named quirk.
func quirkyBundle(t *testing.T, name string) *simtest.Bundle {
	t.Helper()
	h := simtest.New(t, simhost.Options{})
	self, err := os.Executable()
	simtest.Check(t, err)
	simtest.Check(t, h.CopyIn(self, "/quirk"))
	b := gpuBundle(h, ownRules...)
	b.Spec.Hooks = &specs.Hooks{CreateRuntime: []specs.Hook{{Path: "/quirk", Args: []string{name}}}}
	return b
}

func TestKernelThatCannotReplaceAFilter(t *testing.T) {
	t.Parallel()
	want := survey{gpu1: closed, stranger: closed, ownRW: open, ownRead: "r--"}.withGrant()
	surveyRun(t, quirkyBundle(t, "no-replace"), simhost.Via{}).expect(t, "with gpuhook", want)
}

func TestKernelThatHidesFilters(t *testing.T) {
	t.Parallel()
	b := quirkyBundle(t, "no-read-back")
	expectRefusal(t, b.Run(simhost.Via{}), "bpf_jit_harden", "gpuhook-runtime")

	// The advice holds: with the devices in the spec, the hook reads no filter.
	b.Spec.Linux.Resources.Devices = slices.Concat(ownRules, gpuRules)
	surveyRun(t, b, simhost.Via{}).expect(t, "with the devices in the spec", survey{gpu1: closed}.withGrant())
}
