// Package memo tests, with containers, when the hook and the shim ask NVML and
// when they remember. The suite probe varies what the memo itself checks.
package memo

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/tests/simgpu"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

var doors = []simhost.Via{{Door: simhost.Prestart}, {Door: simhost.Shim}}

const (
	inventory  = "/run/gpuhook/inventory"
	driverList = "/run/gpuhook/driver"
	// script prints the GPUs' nodes, provided that the driver is there too.
	script = "test -s /usr/local/nvidia/lib64/libcuda.so.1; cd /dev; echo nvidia[0-9]*"
)

// host is a simulated host with one door.
type host struct {
	*simtest.Host
	t       *testing.T
	via     simhost.Via
	machine simgpu.Machine
}

func eachDoor(t *testing.T, fn func(*host)) {
	t.Parallel()
	simtest.Each(t, doors, func(t *testing.T, via simhost.Via) {
		fn(&host{simtest.New(t, simhost.Options{}), t, via, simtest.DefaultMachine(t)})
	})
}

func (h *host) change(fn func(*simgpu.Machine)) {
	fn(&h.machine)
	h.SetMachine(h.machine)
}

func (h *host) bundle(devices string) *simtest.Bundle {
	return h.NewBundle(simhost.BundleOptions{Env: []string{"NVIDIA_VISIBLE_DEVICES=" + devices}})
}

// expectInits checks how often NVML was initialised since it was last called.
func (h *host) expectInits(when string, want int) {
	h.t.Helper()
	if got := strings.Count(h.ReadFile(simgpu.InitLog), "\n"); got != want {
		h.t.Errorf("%s: NVML was initialised %d times, want %d", when, got, want)
	}
	h.Do(func() error { return os.Truncate(simgpu.InitLog, 0) })
}

func (h *host) starts(when, devices, nodes string, inits int) {
	h.t.Helper()
	if r := h.bundle(devices).Run(h.via, "sh", "-ec", script); r.ExitCode != 0 || r.Stdout != nodes+"\n" {
		h.t.Errorf("%s: want %s from %s", when, nodes, r)
	}
	h.expectInits(when, inits)
}

func (h *host) refuses(when, devices, cause string, inits int) {
	h.t.Helper()
	if r := h.bundle(devices).Run(h.via, "true"); r.ExitCode == 0 || !strings.Contains(r.Stderr, cause) {
		h.t.Errorf("%s: want a refusal with %q from %s", when, cause, r)
	}
	h.expectInits(when, inits)
}

func TestOnlyAColdStartAsksNVML(t *testing.T) {
	eachDoor(t, func(h *host) {
		h.bundle("void").Sh(h.via, "true")
		h.expectInits("no request", 0)
		h.starts("cold", "0", "nvidia2", 1)
		h.starts("warm, another GPU", h.machine.GPUs[1].UUID, "nvidia3", 0)
		for _, h.via = range doors {
			h.starts("warm, "+h.via.String(), "all", "nvidia0 nvidia2 nvidia3", 0)
		}
		h.Sh("rm -r /run/gpuhook")
		h.starts("state folder deleted", "0", "nvidia2", 1)
	})
}

func TestColdStartsAtOnceShareOneProbe(t *testing.T) {
	t.Parallel()
	h := &host{Host: simtest.New(t, simhost.Options{}), t: t, machine: simtest.DefaultMachine(t)}
	// So that most of them arrive during the probe.
	h.change(func(m *simgpu.Machine) { m.InitDelay = time.Second })
	bundles := make([]*simhost.Bundle, 64)
	for i := range bundles {
		bundles[i] = h.bundle(fmt.Sprint(i % 3)).Bundle
	}
	var wg sync.WaitGroup
	for i, b := range bundles {
		wg.Go(func() {
			r, err := b.Run(doors[i%2], "sh", "-ec", script)
			if want := fmt.Sprintf("nvidia%d\n", h.machine.GPUs[i%3].Minor); err != nil || r.Stdout != want {
				t.Errorf("want %s from %s: %v", want, r, err)
			}
		})
	}
	wg.Wait()
	h.expectInits("64 cold starts", 1)
}

// Each change costs one probe, and the container gets what is true after it.
func TestEachStartChecksTheHost(t *testing.T) {
	eachDoor(t, func(h *host) {
		h.starts("cold", "0", "nvidia2", 1)

		h.change(func(m *simgpu.Machine) { m.GPUs[0].Minor, m.GPUs[1].Minor = 3, 2 })
		h.starts("minors swapped", "0", "nvidia3", 1)

		h.change(func(m *simgpu.Machine) { m.GPUs = m.GPUs[1:] })
		h.starts("GPU removed", "all", "nvidia0 nvidia2", 1)

		h.change(func(m *simgpu.Machine) { m.GPUs[0] = m.GPUs[0].WithMIG(2) })
		h.starts("MIG instances made", "1", "nvidia0", 1)
		h.starts("MIG instance remembered", "0:1", "nvidia2", 0)
		h.change(func(m *simgpu.Machine) { m.GPUs[0] = m.GPUs[0].WithMIG(1) })
		h.refuses("MIG instance destroyed", "0:1", "unknown device", 1)

		h.change(func(m *simgpu.Machine) { m.IMEXChannels = 1 })
		h.starts("/proc/devices changed", "1", "nvidia0", 1)

		h.Sh("cd " + simhost.DriverDir + "; f=$(readlink libnvidia-ml.so.1); cp $f new; mv new $f")
		h.starts("NVML replaced", "1", "nvidia0", 1)

		h.WriteFile("/tmp/boot_id", "11111111-2222-3333-4444-555555555555\n", 0o444)
		h.Sh("mount --bind /tmp/boot_id /proc/sys/kernel/random/boot_id")
		h.starts("rebooted with the folder kept", "1", "nvidia0", 1)
		h.starts("nothing changed", "1", "nvidia0", 0)

		h.change(func(m *simgpu.Machine) { m.DriverVersion = "550.54.15" })
		h.refuses("module upgraded ahead of its files", "1", "550.54.15", 0)
	})
}

// written identifies one writing of an entry, or is "" if there is none.
func (h *host) written(entry string) string {
	data, err := h.Host.Host.ReadFile(entry) // Its header holds the time of writing.
	if !errors.Is(err, os.ErrNotExist) {
		simtest.Check(h.t, err)
	}
	return data
}

// warmUp starts containers until the list of files is remembered too. It is
// not while those files are as new as the host is.
func (h *host) warmUp() {
	h.starts("cold", "0", "nvidia2", 1)
	for range 100 {
		if h.written(driverList) != "" {
			return
		}
		h.starts("warm", "0", "nvidia2", 0)
	}
	h.t.Fatal("the driver's files are never remembered")
}

// A file that is written in place changes no folder. Through the shim, only the hook looks at it.
func TestLibraryDamagedInPlaceIsNotGiven(t *testing.T) {
	eachDoor(t, func(h *host) {
		const name = "libcudadebugger.so.1"
		given := func() bool {
			return h.bundle("0").Sh(h.via, "ls /.gpuhook/lib64 | grep -cx "+name+" || true") == "1\n"
		}
		// The host's overlay copies the file up at its first change, which does change the folder.
		h.Sh("touch " + simhost.DriverDir + "/" + name)
		h.warmUp()
		if !given() {
			h.t.Fatalf("%s is never given", name)
		}
		h.Sh(": >" + simhost.DriverDir + "/" + name)
		if given() {
			h.t.Errorf("the empty %s is still given", name)
		}
	})
}

// startsAfter starts a container as if that much time had passed since boot.
// The memo counts that time, and a time namespace shifts it.
func (h *host) startsAfter(passed time.Duration, inits int) {
	h.t.Helper()
	b := h.bundle("0")
	simtest.Check(h.t, b.WriteSpec(h.via))
	c := b.Command(h.via, "run", "--bundle", b.Dir, b.ID)
	// The shim's PATH has only the runtime.
	if h.via.Door == simhost.Shim {
		c.Args[0] = simhost.BinDir + "/" + c.Args[0]
	}
	c.Args = append([]string{"unshare", "--time", "--fork", fmt.Sprint("--boottime=", int(passed.Seconds()))}, c.Args...)
	simtest.Check(h.t, h.Run(c).Err())
	h.expectInits(fmt.Sprint("after ", passed), inits)
}

func TestMemoExpires(t *testing.T) {
	eachDoor(t, func(h *host) {
		h.warmUp()
		files := h.written(driverList)
		h.startsAfter(4*time.Minute, 0)
		if h.written(driverList) != files {
			h.t.Error("the driver's files were searched for again within 5 minutes")
		}
		h.WriteConfig("[nvml]\nremember = '1h'\n")
		h.startsAfter(50*time.Minute, 0)
		h.WriteConfig("")
		h.startsAfter(5*time.Minute, 1)
		if h.written(driverList) == files {
			h.t.Error("the list of the driver's files outlived 5 minutes")
		}
	})
}

func TestFailedOrUnknownGPUIsAskedForAgain(t *testing.T) {
	eachDoor(t, func(h *host) {
		h.change(func(m *simgpu.Machine) { m.GPUs[1].Fault.Code = simgpu.GPULost })
		h.starts("cold", "0", "nvidia2", 1)
		h.starts("the healthy ones", "0,2", "nvidia0 nvidia2", 0)
		h.refuses("the failed one", "1", "has failed", 1)
		h.refuses("all", "all", "has failed", 1)
		h.refuses("an unknown one", "7", "unknown device", 1)
		h.starts("a healthy one after those", "2", "nvidia0", 0)

		h.change(func(m *simgpu.Machine) { m.GPUs[1].Fault = simgpu.Fault{} })
		h.starts("recovered", "1", "nvidia3", 1)
		h.starts("recovered and remembered", "all", "nvidia0 nvidia2 nvidia3", 0)
	})
}

func TestWarmStartChecksPresenceNotHealth(t *testing.T) {
	eachDoor(t, func(h *host) {
		h.starts("cold", "1", "nvidia3", 1)
		h.change(func(m *simgpu.Machine) { m.GPUs[1].Fault.Code = simgpu.GPULost })
		h.starts("lost since", "1", "nvidia3", 0)
		h.WriteConfig("[nvml]\nremember = '0'\n")
		h.refuses("lost, and nothing is remembered", "1", "has failed", 1)
	})
}

func TestBadMemoIsIgnoredAndReplaced(t *testing.T) {
	eachDoor(t, func(h *host) {
		h.warmUp()
		for name, spoil := range map[string]func(file string) error{
			// Believed, these would give the wrong GPU's name and no libcuda.
			"altered": func(file string) error {
				data, err := os.ReadFile(file)
				text := strings.NewReplacer("A100", "H100", "libcuda.so.1", "libcudb.so.1").Replace(string(data))
				if err == nil && text == string(data) {
					return errors.New("nothing to alter in " + file)
				}
				return errors.Join(err, os.WriteFile(file, []byte(text), 0))
			},
			"cut short":       func(file string) error { return os.Truncate(file, 100) },
			"another's":       func(file string) error { return os.Chown(file, simhost.UserID, 0) },
			"open to writing": func(file string) error { return unix.Chmod(file, 0o666) },
		} {
			h.Do(func() error { return errors.Join(spoil(inventory), spoil(driverList)) })
			files := h.written(driverList)
			h.starts(name, "0", "nvidia2", 1)
			if h.written(driverList) == files {
				h.t.Errorf("%s: the list of the driver's files was kept", name)
			}
		}
		h.starts("replaced", "0", "nvidia2", 0)
	})
}
