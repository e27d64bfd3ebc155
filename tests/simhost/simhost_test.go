package simhost_test

import (
	"bufio"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/gpuhook/gpuhook/tests/assets"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

var bothCgroups = []simhost.Cgroups{simhost.V1, simhost.V2}

func plain(r simhost.Runtime) simhost.Via { return simhost.Via{Door: simhost.Plain, Runtime: r} }

func expect(t *testing.T, what, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("%s:\n got %q\nwant %q", what, got, want)
	}
}

func TestRuntimesEnforceDeviceRules(t *testing.T) {
	simtest.Each(t, bothCgroups, func(t *testing.T, mode simhost.Cgroups) {
		h := simtest.New(t, simhost.Options{Cgroups: mode})
		runtimes := []simhost.Runtime{simhost.Runc, simhost.RuncCurrent, simhost.Crun}
		if mode == simhost.V1 {
			runtimes = append(runtimes, simhost.CrunOld)
		}
		script := "mknod /dev/a c 195 0; mknod /dev/b c 195 2\n" +
			simhost.OpenScript("/dev/a") + simhost.OpenScript("/dev/b") + simhost.OpenScript("/dev/nvidia0")
		simtest.Each(t, runtimes, func(t *testing.T, r simhost.Runtime) {
			b := h.With(t).NewBundle(simhost.BundleOptions{})
			expect(t, "no rule", b.Sh(plain(r), script), "denied\ndenied\nmissing\n")
			rules := &b.Spec.Linux.Resources.Devices
			*rules = append(*rules, specs.LinuxDeviceCgroup{Allow: true, Type: "c", Major: new(int64(195)), Minor: new(int64(2)), Access: "rw"})
			expect(t, "one rule", b.Sh(plain(r), script), "denied\nallowed\nmissing\n")
		})
	})
}

func TestBundleOptions(t *testing.T) {
	h := simtest.New(t, simhost.Options{})
	const script = `id -u; awk '{print $2}' /proc/self/uid_map; stat -c %u /etc; touch /tmp/new 2>/dev/null || echo read-only`
	cases := []struct {
		options simhost.BundleOptions
		output  string
	}{
		{simhost.BundleOptions{Image: assets.BusyboxImage}, "0 0 0"},
		{simhost.BundleOptions{UID: 12345}, "12345 0 0"},
		{simhost.BundleOptions{ReadOnlyRoot: true}, "0 0 0 read-only"},
		{simhost.BundleOptions{ReadOnlyMount: true}, "0 0 0 read-only"},
		{simhost.BundleOptions{UserNamespace: true}, "0 100000 0"},
		{simhost.BundleOptions{Rootless: true}, "0 2000 0"},
	}
	simtest.Each(t, []simhost.Runtime{simhost.Runc, simhost.RuncCurrent, simhost.Crun}, func(t *testing.T, r simhost.Runtime) {
		for _, c := range cases {
			b := h.With(t).NewBundle(c.options)
			expect(t, fmt.Sprintf("%+v", c.options), strings.Join(strings.Fields(b.Sh(plain(r), script)), " "), c.output)
			want := []string{"/tmp/", "/tmp/new"}
			if strings.HasSuffix(c.output, "read-only") {
				want = nil
			}
			if got := b.Changes(); !slices.Equal(got, want) {
				t.Errorf("%+v: layer holds %q, want %q", c.options, got, want)
			}
		}
	})
}

func TestResultHoldsAFailedHooksWords(t *testing.T) {
	h := simtest.New(t, simhost.Options{})
	b := h.NewBundle(simhost.BundleOptions{})
	b.Spec.Hooks = &specs.Hooks{CreateRuntime: []specs.Hook{{
		Path: "/bin/sh", Args: []string{"sh", "-c", "echo no luck >&2; /usr/bin/logger to syslog; exit 1"},
	}}}
	if r := b.Run(plain(simhost.Runc)); r.ExitCode == 0 || !strings.Contains(r.RuntimeLog, "no luck") {
		t.Error(r)
	}
	if r := b.Run(plain(simhost.Crun)); r.ExitCode == 0 || r.RuntimeLog == "" || r.HookStderr != "no luck\n" {
		t.Error(r)
	}
	if got := h.Syslog(); strings.Count(got, "to syslog\n") != 2 {
		t.Errorf("syslog holds %q", got)
	}
}

func TestDetachedContainer(t *testing.T) {
	h := simtest.New(t, simhost.Options{})
	simtest.Each(t, []simhost.Via{plain(simhost.Runc), plain(simhost.Crun)}, func(t *testing.T, via simhost.Via) {
		b := h.With(t).NewBundle(simhost.BundleOptions{})
		b.Start(via, "sleep", "1000")
		if r := b.Call(via, "exec", b.ID, "sh", "-c", "hostname; exit 3"); r.ExitCode != 3 || r.Stdout != b.ID+"\n" {
			t.Error(r)
		}
	})
}

func TestCommand(t *testing.T) {
	h := simtest.New(t, simhost.Options{})
	extra, err := os.Create(filepath.Join(t.TempDir(), "extra"))
	simtest.Check(t, err)
	defer extra.Close()
	r := h.Run(simhost.Cmd{
		Args: []string{"sh", "-c", `cat; id -un; pwd; echo $HOME $X >&2; echo three >&3; kill $$`},
		Env:  []string{"X=1"}, Dir: "/tmp", UID: simhost.UserID, Stdin: strings.NewReader("in\n"), ExtraFiles: []*os.File{extra},
	})
	written, err := os.ReadFile(extra.Name())
	simtest.Check(t, err)
	expect(t, "results", fmt.Sprint(r.Stdout, r.Stderr, string(written), r.ExitCode), "in\ntester\n/tmp\n/home/tester 1\nthree\n143")
}

func TestDriverChoices(t *testing.T) {
	version := simtest.DefaultMachine(t).DriverVersion
	const script = `ldconfig -p | grep -c 'libcuda\.so\.1 ' || true; ls /proc/driver | grep -x nvidia || true; ls /dev | grep -x 'nvidia[0-9]' | xargs
		test ! -e /usr/local/cuda/include/nvtx3/nvToolsExt.h || echo nvtx`

	h := simtest.New(t, simhost.Options{Driver: simhost.NoDriver, NoNVTX: true})
	expect(t, "no driver", h.Sh(script), "0\n\n")

	h = simtest.New(t, simhost.Options{})
	expect(t, "default host", h.Sh(script), "2\nnvidia\nnvidia0 nvidia2 nvidia3\nnvtx\n")
	expect(t, "alternatives", h.Sh("cd /usr/lib/x86_64-linux-gnu; readlink libcuda.so.1; readlink -e libcuda.so.1 /usr/bin/nvidia-smi"),
		"/etc/alternatives/nvidia--libcuda.so.1-x86_64-linux-gnu\n"+simhost.DriverDir+"/libcuda.so."+version+"\n/usr/lib/nvidia/current/nvidia-smi\n")

	compare := simhost.Cmd{Args: []string{"cmp", simhost.DriverDir + "/libnvidia-ml.so.1", simtest.AssetDir(t, assets.Driver) + simhost.DriverDir + "/libnvidia-ml.so.1"}}
	if r := h.Run(compare); r.ExitCode != 1 {
		t.Errorf("the simulated NVML should differ from the real one: %s", r)
	}
	simtest.Check(t, simtest.New(t, simhost.Options{Driver: simhost.RealNVML}).Run(compare).Err())

	m := simtest.DefaultMachine(t)
	m.GPUs = m.GPUs[:1]
	h.SetMachine(m)
	expect(t, "one GPU", h.Sh("ls /proc/driver/nvidia/gpus | wc -l; ls /dev/nvidia[0-9]"), "1\n/dev/nvidia2\n")
}

// TestNothingOutlivesAKilledTest runs itself as a child that leaves a paused
// container and some files in a host, and kills that child.
func TestNothingOutlivesAKilledTest(t *testing.T) {
	const childVar = "SIMHOST_TEST_CHILD"
	files := []string{"/etc/simhost-leak", "/usr/simhost-leak", "/var/simhost-leak", "/dev/simhost-leak", "/simhost-leak"}
	simtest.Each(t, bothCgroups, func(t *testing.T, mode simhost.Cgroups) {
		h := simtest.New(t, simhost.Options{Cgroups: mode})
		if os.Getenv(childVar) != "" {
			h.Sh("touch " + strings.Join(files, " "))
			b := h.NewBundle(simhost.BundleOptions{})
			b.Start(plain(simhost.Runc), "sleep", "1000")
			simtest.Check(t, b.Call(plain(simhost.Runc), "pause", b.ID).Err())
			fmt.Println(strings.Join(h.CgroupDirs(), " "))
			time.Sleep(time.Minute)
			return
		}

		child := exec.Command("/proc/self/exe", "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), childVar+"=1")
		stdout, err := child.StdoutPipe()
		simtest.Check(t, errors.Join(err, child.Start()))
		line, _ := bufio.NewReader(stdout).ReadString('\n')
		dirs := strings.Fields(line)
		running := len(dirs) > 0 && !slices.ContainsFunc(dirs, gone)
		simtest.Check(t, child.Process.Kill())
		if err := child.Wait(); !running {
			t.Fatalf("child printed %q and ended with %v", line, err)
		}

		// A cgroup can go only after its processes, and the mounts go with those.
		deadline := time.Now().Add(30 * time.Second)
		for _, path := range slices.Concat(dirs, files) {
			for !gone(path) {
				if time.Now().After(deadline) {
					t.Fatalf("%s is left behind", path)
				}
				time.Sleep(10 * time.Millisecond)
			}
		}
	})
}

func gone(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}

func BenchmarkHost(b *testing.B) {
	for _, mode := range bothCgroups {
		b.Run(mode.String(), func(b *testing.B) {
			for b.Loop() {
				h, err := simhost.New(simhost.Options{Cgroups: mode})
				simtest.Check(b, err)
				simtest.Check(b, h.Close())
			}
		})
	}
}
