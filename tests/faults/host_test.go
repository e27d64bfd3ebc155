package faults

import (
	"strings"
	"testing"
	"time"

	"github.com/gpuhook/gpuhook/tests/simgpu"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

func mustRefuse(t *testing.T, r simhost.Result, message string) {
	t.Helper()
	if r.ExitCode == 0 || r.Stdout != "" || !strings.Contains(r.Stderr+r.HookStderr, message) {
		t.Errorf("want a refusal with %q, got %s", message, r)
	}
}

// fill turns a folder into a file system that has no room.
func fill(h *simtest.Host, dir string) {
	h.Sh("mkdir -p " + dir + " /tmp/disk; mount -t tmpfs -o size=16m disk /tmp/disk; cp -a " + dir + "/. /tmp/disk\n" +
		"cat /dev/zero >/tmp/disk/filler || true; mount --bind /tmp/disk " + dir + "; mount --make-private " + dir)
}

func TestFullDisk(t *testing.T) {
	t.Parallel()
	t.Run("the state", func(t *testing.T) {
		h := simtest.New(t, simhost.Options{})
		fill(h, "/run/gpuhook")
		h.Sh("chmod 755 /run/gpuhook")
		mustStart(t, newBundle(h), viaShim, "full")
		h.Sh("rm /run/gpuhook/filler")
		mustStart(t, newBundle(h), viaShim, "with room again")
		h.Sh("test -s /run/gpuhook/inventory")
	})
	t.Run("the image", func(t *testing.T) {
		h := simtest.New(t, simhost.Options{})
		b := newBundle(h)
		fill(h, b.Rootfs)
		const snapshot = "md5sum etc/ld.so.cache; find . -name '.gpuhook?*' -o -name 0-gpuhook.conf"
		before := h.Sh("cd " + b.Rootfs + "; " + snapshot)
		mustStart(t, b, viaHook, "full")
		if report := b.Sh(viaHook, "cat /dev/gpuhook/report.json"); !strings.Contains(report, "no space left on device") {
			t.Errorf("no warning in %s", report)
		}
		if after := h.Sh("cd " + b.Rootfs + "; " + snapshot); after != before {
			t.Errorf("the image has\n%swant\n%s", after, before)
		}
		h.Sh("rm " + b.Rootfs + "/filler")
		mustStart(t, b, viaHook, "with room again")
	})
	t.Run("the bundle", func(t *testing.T) {
		h := simtest.New(t, simhost.Options{})
		b := newBundle(h)
		b.Spec.Root.Path = b.Rootfs
		simtest.Check(t, b.WriteSpec(viaShim))
		h.Sh("mkdir /full; cp " + b.Dir + "/config.json /full")
		fill(h, "/full")
		mustRefuse(t, b.Call(viaShim, "run", "--bundle", "/full", b.ID), "no space left on device")
		h.Sh("cmp /full/config.json " + b.Dir + "/config.json; rm /full/filler; test $(ls -A /full) = config.json")
		simtest.Check(t, b.Call(viaShim, "run", "--bundle", "/full", b.ID).Err())
	})
}

func TestBrokenNVML(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		harm    func(*simgpu.Machine)
		message string
	}{
		"start-up hangs":   {func(m *simgpu.Machine) { m.InitDelay = time.Hour }, "NVML"},
		"start-up crashes": {func(m *simgpu.Machine) { m.InitCrash = true }, "NVML"},
		"the GPU hangs":    {func(m *simgpu.Machine) { m.GPUs[0].Fault.Hang = true }, "answer"},
		"the GPU crashes":  {func(m *simgpu.Machine) { m.GPUs[0].Fault.Crash = true }, "NVML"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := simtest.DefaultMachine(t)
			c.harm(&m)
			h := simtest.New(t, simhost.Options{Machine: &m})
			h.WriteConfig("nvml.timeout = '1s'")
			for _, via := range []simhost.Via{viaHook, viaShim} {
				mustRefuse(t, newBundle(h).Run(via, "echo", "started"), c.message)
				h.NewBundle(simhost.BundleOptions{}).Sh(via, "true")
			}
			waitUnlocked(h, "/run/gpuhook/inventory.lock")
			h.Sh("for i in $(seq 200); do ls -l /proc/[0-9]*/exe 2>&1 | grep -q gpuhook-nvml || exit 0; sleep 0.1; done; false")
			h.WriteConfig("")
			h.SetMachine(simtest.DefaultMachine(t))
			mustStart(t, newBundle(h), viaHook, "once NVML works")
		})
	}
}

func TestDriverUpgradeBetweenStarts(t *testing.T) {
	t.Parallel()
	simtest.Each(t, []simhost.Via{viaHook, viaShim}, func(t *testing.T, via simhost.Via) {
		const next = "535.999.01"
		m := simtest.DefaultMachine(t)
		h := simtest.New(t, simhost.Options{})
		b := newBundle(h)
		mustStart(t, b, via, "before")
		h.Sh("old=" + m.DriverVersion + "; new=" + next + `
			for f in $(find /usr/lib/*-linux-gnu/nvidia /usr/lib/*-linux-gnu/*.$old -name "*.$old"); do mv $f ${f%$old}$new; done
			for l in $(find /usr/lib/*-linux-gnu/nvidia /usr/lib/*-linux-gnu/*nv* /usr/lib/*-linux-gnu/libcuda* -lname "*.$old"); do to=$(readlink $l); ln -sfn ${to%$old}$new $l; done; ldconfig -X`)
		// The files are new, and the old module is still loaded.
		mustRefuse(t, b.Run(via, "echo", "started"), next)
		m.DriverVersion = next
		h.SetMachine(m)
		mustStart(t, b, via, "after")
		if got, want := b.Sh(via, "readlink -f /usr/lib/x86_64-linux-gnu/libcuda.so"), "/.gpuhook/lib64/libcuda.so."+next+"\n"; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	})
}
