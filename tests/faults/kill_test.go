// Package faults kills the programs, fills disks, breaks NVML and swaps the
// driver, in simulated hosts. After each fault, the next start must work.
package faults

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

const (
	gpu0  = "NVIDIA_VISIBLE_DEVICES=0"
	kills = 200
)

var (
	viaHook = simhost.Via{Door: simhost.CreateRuntime, Runtime: simhost.Crun}
	viaShim = simhost.Via{Door: simhost.Shim, Runtime: simhost.Crun}
	mainJob = simhost.OpenScript("/dev/nvidia2") + simhost.OpenScript("/dev/nvidia3") +
		"test -s /usr/lib/x86_64-linux-gnu/libcuda.so.1; ldconfig -p | grep -q gpuhook/lib64/libcuda.so.1; test -w ~/.cache/torch/kernels\n" +
		`test -z "$(find /usr/local/include -type f -size 0)"`
)

func newBundle(h *simtest.Host) *simtest.Bundle {
	return h.NewBundle(simhost.BundleOptions{Env: []string{gpu0, "GPUHOOK_CACHE=on"}})
}

func mustStart(t *testing.T, b *simtest.Bundle, via simhost.Via, when string) {
	t.Helper()
	if r := b.Run(via, "sh", "-ec", mainJob); r.ExitCode != 0 || r.Stdout != "allowed\nmissing\n" {
		t.Fatalf("%s: %s", when, r)
	}
}

// find returns the process of a program in the host, or nil. The host has a PID
// namespace of its own, so that is one that this test started. The descriptor
// keeps a signal from reaching a later process of the same number.
func find(program string) *os.File {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if _, err := strconv.Atoi(entry.Name()); err != nil {
			continue
		}
		if exe, _ := os.Readlink("/proc/" + entry.Name() + "/exe"); exe == simhost.BinDir+"/"+program {
			process, _ := os.Open("/proc/" + entry.Name())
			return process
		}
	}
	return nil
}

// killDuring kills a program some time after it has appeared, unless p ends first.
func killDuring(h *simtest.Host, p *simhost.Process, program string, delay time.Duration) {
	h.Do(func() error {
		for {
			if victim := find(program); victim != nil {
				defer victim.Close()
				time.Sleep(delay)
				// The shim becomes the runtime, whose faults are not ours to test.
				exe := make([]byte, unix.PathMax)
				if n, _ := unix.Readlinkat(int(victim.Fd()), "exe", exe); n < 0 || string(exe[:n]) != simhost.BinDir+"/"+program {
					return nil
				}
				if err := unix.PidfdSendSignal(int(victim.Fd()), unix.SIGKILL, nil, 0); !errors.Is(err, unix.ESRCH) {
					return err
				}
				return nil
			}
			select {
			case <-p.Done():
				return nil
			case <-time.After(200 * time.Microsecond):
			}
		}
	})
}

// waitUnlocked fails if a lock stays held. A killed hook's probe takes a moment to follow it.
func waitUnlocked(h *simtest.Host, files ...string) {
	h.Do(func() error {
		for _, file := range files {
			f, err := os.Open(file)
			if err != nil {
				continue
			}
			for deadline := time.Now().Add(20 * time.Second); unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil; time.Sleep(time.Millisecond) {
				if time.Now().After(deadline) {
					return fmt.Errorf("%s stays locked", file)
				}
			}
			f.Close()
		}
		return nil
	})
}

func TestKilledAtRandomMoments(t *testing.T) {
	t.Parallel()
	simtest.Each(t, []string{"gpuhook-prestart", "gpuhook-runtime", "gpuhook-nvml"}, func(t *testing.T, program string) {
		h := simtest.New(t, simhost.Options{})
		b, via := newBundle(h), viaHook
		if program == "gpuhook-runtime" {
			// What follows the shim does not matter in the rounds that kill it.
			via = viaShim
			h.Sh("mkdir /tmp/idle; ln -s /bin/true /tmp/idle/runc")
		}
		b.Spec.Linux.Namespaces = b.Spec.Linux.Namespaces[:2] // The others are slow to make.
		b.Spec.Mounts, b.Spec.Hostname = b.Spec.Mounts[:2], ""
		files := []string{b.Dir + "/config.json", b.Rootfs + "/etc/ld.so.cache", b.Rootfs + "/etc/ld.so.conf.d/0-gpuhook.conf"}
		read := func() (contents []string) {
			for _, file := range files {
				content, _ := h.Host.ReadFile(file) // Missing is one of the states.
				contents = append(contents, content)
			}
			return contents
		}
		b.Spec.Process.Args = []string{"sh", "-ec", mainJob}
		simtest.Check(t, b.WriteSpec(via))
		old := read()
		mustStart(t, b, via, "first start")
		prepared, layer := read(), strings.Join(b.Changes(), "\n")

		// The delay homes in on the length of a run, however fast the machine is.
		random, length, killed := rand.New(rand.NewPCG(1, 2)), 4*time.Millisecond, 0
		for round := 0; killed < kills; round++ {
			if round > 10*kills {
				t.Fatalf("only %d kills hit in %d rounds", killed, round)
			}
			h.Do(func() error {
				errs := []error{os.WriteFile(files[0], []byte(old[0]), 0o644), os.WriteFile(files[1], []byte(old[1]), 0o644)}
				for _, made := range []string{files[2], b.Rootfs + "/root/.cache", b.Rootfs + "/usr/local", b.Rootfs + "/usr/lib/x86_64-linux-gnu/libcuda.so.1"} {
					errs = append(errs, os.RemoveAll(made))
				}
				if program == "gpuhook-nvml" || round%4 == 0 {
					errs = append(errs, os.RemoveAll("/run/gpuhook"))
				}
				return errors.Join(errs...)
			})
			command := b.Command(via, "run", "--bundle", b.Dir, b.ID)
			if via == viaShim {
				command.Env = []string{"PATH=/tmp/idle"}
			}
			p, err := h.Host.Start(command)
			simtest.Check(t, err)
			killDuring(h, p, program, time.Duration(random.Int64N(int64(length))))
			r, err := p.Wait()
			simtest.Check(t, err)
			if r.ExitCode == 0 {
				length = max(length*85/100, time.Microsecond)
				continue
			}
			killed, length = killed+1, length*105/100
			when := fmt.Sprint("after round ", round)
			if r.Stdout != "" {
				t.Fatalf("%s: the container ran unprepared: %s", when, r)
			}
			for i, content := range read() {
				if content != old[i] && content != prepared[i] {
					t.Fatalf("%s: %s is neither old nor new: %.200q", when, files[i], content)
				}
			}
			waitUnlocked(h, "/run/gpuhook/inventory.lock", b.Rootfs+"/etc", b.Rootfs+"/etc/ld.so.conf.d")
			mustStart(t, b, via, when)
			if got := strings.Join(b.Changes(), "\n"); got != layer {
				t.Fatalf("%s: the layer has\n%s\nwant\n%s", when, got, layer)
			}
		}
		if left := h.Sh("find /run/gpuhook -name '.*'; grep gpuhook /proc/self/mountinfo | grep ' - tmpfs gpuhook' || true"); left != "" {
			t.Errorf("left on the host:\n%s", left)
		}
	})
}
