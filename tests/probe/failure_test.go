package probe

import (
	"strings"
	"testing"
	"time"

	"github.com/gpuhook/gpuhook/tests/simgpu"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

type failure struct {
	name    string
	driver  simhost.Driver
	machine func(*simgpu.Machine)
	script  string // run as root first
	uid     int
	timeout time.Duration
	// sentinel is what errors.Is finds, and want what the message holds.
	sentinel string
	want     []string
	// early replaces want for "gpuhook list", where the search for the driver's files fails ahead of NVML.
	early []string
}

func (f failure) String() string { return f.name }

func (f failure) host(t *testing.T) *simtest.Host {
	m := simtest.DefaultMachine(t)
	if f.machine != nil {
		f.machine(&m)
	}
	h := simtest.New(t, simhost.Options{Driver: f.driver, Machine: &m})
	h.Sh(f.script)
	return h
}

// check wants a failure in one line.
func (f failure) check(t *testing.T, r simhost.Result) {
	t.Helper()
	if r.ExitCode != 1 || strings.Count(r.Stderr, "\n") != 1 {
		t.Errorf("want exit code 1 and one line: %s", r)
	}
	for _, want := range f.want {
		if !strings.Contains(r.Stderr, want) {
			t.Errorf("no %q in: %s", want, r)
		}
	}
}

func failures(t *testing.T) []failure {
	version := simtest.DefaultMachine(t).DriverVersion
	unloaded := func(m *simgpu.Machine) { m.ModuleUnloaded = true }
	const restrict = "chgrp video /dev/nvidia*; chmod 660 /dev/nvidiactl /dev/nvidia?"
	notLoaded := []string{"kernel module is not loaded", "modprobe nvidia"}
	permission := []string{"/dev/nvidiactl has mode 0660", "group video", "add the user"}
	return []failure{
		{
			name: "no library", driver: simhost.NoDriver, machine: unloaded, sentinel: "ErrNoLibrary",
			want: []string{"libnvidia-ml.so.1 was not found", "install"}, early: []string{"no libnvidia-ml", "install"},
		},
		{
			name: "empty library", script: ": >" + library,
			want: []string{"does not load", "file too short"}, early: []string{"libnvidia-ml.so." + version, "as ELF", "reinstall"},
		},
		{
			name: "missing dependency", script: `sed -i --follow-symlinks 's/libc\.so\.6/libx.so.6/' ` + library,
			want: []string{"does not load", "libx.so.6: cannot open"},
		},
		{name: "missing symbol", script: "sed -i --follow-symlinks s/nvmlDeviceGetUUID/nvmlDeviceGetXXXX/ " + library, want: []string{"has no nvmlDeviceGetUUID"}},
		{name: "not loaded", machine: unloaded, sentinel: "ErrNotLoaded", want: notLoaded},
		{name: "not loaded, real NVML", driver: simhost.RealNVML, machine: unloaded, sentinel: "ErrNotLoaded", want: notLoaded},
		{name: "no driver behind the nodes, real NVML", driver: simhost.RealNVML, want: []string{"NVML says", "dmesg"}},
		{
			name: "mismatch", machine: func(m *simgpu.Machine) { m.DriverVersion = "525.60.13" }, sentinel: "ErrMismatch",
			want:  []string{"module is version 525.60.13", "is version " + version + ":", "reboot"},
			early: []string{"version mismatch", "525.60.13", version, "reboot"},
		},
		{name: "no permission", script: restrict, uid: simhost.UserID, sentinel: "ErrPermission", want: permission},
		{name: "no permission, real NVML", driver: simhost.RealNVML, script: restrict, uid: simhost.UserID, sentinel: "ErrPermission", want: permission},
		{
			name: "blocked by the system", machine: func(m *simgpu.Machine) { m.InitError = simgpu.OperatingSystem },
			sentinel: "ErrPermission", want: []string{"code 17", "/dev/nvidiactl has mode 0666", "SELinux"},
		},
		{
			name: "deadline", machine: func(m *simgpu.Machine) { m.InitDelay = time.Hour }, timeout: 300 * time.Millisecond,
			sentinel: "ErrDeadline", want: []string{"within 300ms", "[nvml] timeout", "persistence mode"},
		},
		{name: "crash", machine: func(m *simgpu.Machine) { m.InitCrash = true }, want: []string{"NVML crashed", "SIGSEGV"}},
	}
}

func TestFailures(t *testing.T) {
	t.Parallel()
	simtest.Each(t, failures(t), func(t *testing.T, f failure) {
		h := f.host(t)
		c := client(t, h, call{Timeout: f.timeout})
		c.UID = f.uid
		r := h.Run(c)
		f.check(t, r)
		if r.Stdout != f.sentinel {
			t.Errorf("errors.Is found %q, want %q", r.Stdout, f.sentinel)
		}
	})
}

func TestProbeDiesWithItsCaller(t *testing.T) {
	h, _ := newHost(t, func(m *simgpu.Machine) { m.InitDelay = time.Hour })
	c := client(t, h, call{Timeout: time.Hour})
	// The command's timeout fails the test if either loop never ends.
	c.Args = []string{"sh", "-c", c.Args[0] + ` &
		until [ -s ` + simgpu.InitLog + ` ]; do sleep 0.02; done
		` + countProbes + `
		kill -KILL $!
		until [ "$(` + countProbes + `)" = 0 ]; do sleep 0.02; done`}
	if r := h.Run(c); r.ExitCode != 0 || r.Stdout != "2\n" {
		t.Error(r)
	}
}
