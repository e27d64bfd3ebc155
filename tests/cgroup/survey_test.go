// Package cgroup tests that a container's device cgroup admits its GPUs, and
// nothing else that it did not admit before.
package cgroup

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

const wantGPU0 = "NVIDIA_VISIBLE_DEVICES=0"

// Devices, as mknod takes them.
const (
	gpu0     = "c 195 2"
	gpu1     = "c 195 3"
	null     = "c 1 3"
	tun      = "c 10 200" // allowed by default, under some runtimes
	ownRW    = "c 126 7"  // allowed by ownRules
	ownRead  = "c 126 8"  // allowed by ownRules, for reading
	ownRange = "c 127 1"  // allowed by rangeRule
	stranger = "c 126 9"
)

// granted is GPU 0, with nvidiactl and the two UVM nodes.
var granted = []string{gpu0, "c 195 255", "c 120 0", "c 120 1"}

// surveyScript makes a node for each device, and prints which of reading,
// writing and both at once the cgroup allows. Any error but EPERM comes from the
// driver, or the lack of one.
var surveyScript = func() string {
	devices := append([]string{gpu1, "c 195 0", "b 195 2", "c 2 195", null, tun, ownRW, ownRead, ownRange, stranger}, granted...)
	return `n=/dev/surveyed
	try() { case $( (eval "true $2$n") 2>&1 || true) in *'not permitted'*) printf -;; *) printf $1;; esac; }
	for d in '` + strings.Join(devices, "' '") + `'; do
		mknod $n $d; printf '%s=' "$d"; try r '<'; try w '>'; try b '<>'; echo; rm $n
	done`
}()

// Results of the survey.
const (
	open   = "rwb"
	closed = "---"
)

// A survey maps each device to what the cgroup allows.
type survey map[string]string

func parseSurvey(t *testing.T, output string) survey {
	t.Helper()
	s := survey{}
	for line := range strings.Lines(output) {
		device, access, _ := strings.Cut(strings.TrimSpace(line), "=")
		s[device] = access
	}
	if s[null] != open {
		t.Fatalf("the survey cannot open /dev/null:\n%s", output)
	}
	return s
}

// withGrant returns s as it should be once GPU 0 is granted.
func (s survey) withGrant() survey {
	s = maps.Clone(s)
	for _, d := range granted {
		s[d] = open
	}
	return s
}

// expect checks the devices that want names.
func (s survey) expect(t *testing.T, when string, want survey) {
	t.Helper()
	for device, access := range want {
		if s[device] != access {
			t.Errorf("%s: device %s has %q, want %q", when, device, s[device], access)
		}
	}
}

func surveyRun(t *testing.T, b *simtest.Bundle, via simhost.Via) survey {
	t.Helper()
	return parseSurvey(t, b.Sh(via, surveyScript))
}

func plain(via simhost.Via) simhost.Via {
	return simhost.Via{Door: simhost.Plain, Runtime: via.Runtime}
}

func rule(allow bool, major, minor int64, access string) specs.LinuxDeviceCgroup {
	return specs.LinuxDeviceCgroup{Allow: allow, Type: "c", Major: &major, Minor: &minor, Access: access}
}

func rangeRule(allow bool, major int64) specs.LinuxDeviceCgroup {
	return specs.LinuxDeviceCgroup{Allow: allow, Type: "c", Major: &major, Access: "rw"}
}

var (
	allowAll = specs.LinuxDeviceCgroup{Allow: true, Access: "rwm"}
	// ownRules are those of a container that was given other devices too.
	ownRules = []specs.LinuxDeviceCgroup{{Access: "rwm"}, rule(true, 126, 7, "rwm"), rule(true, 126, 8, "r"), rangeRule(true, 127)}
	// gpuRules allow the granted devices.
	gpuRules = []specs.LinuxDeviceCgroup{rule(true, 195, 2, "rw"), rule(true, 195, 255, "rw"), rule(true, 120, 0, "rw"), rule(true, 120, 1, "rw")}
)

// gpuBundle returns a container that asks for GPU 0.
func gpuBundle(h *simtest.Host, rules ...specs.LinuxDeviceCgroup) *simtest.Bundle {
	b := h.NewBundle(simhost.BundleOptions{Env: []string{wantGPU0}})
	b.Spec.Linux.Resources.Devices = rules
	return b
}

type setup struct {
	cgroups simhost.Cgroups
	via     simhost.Via
}

func (s setup) String() string { return fmt.Sprint(s.cgroups, "-", s.via) }

// setups combines the doors with both cgroup versions and every runtime.
func setups(doors ...simhost.Door) (all []setup) {
	for _, door := range doors {
		for _, runtime := range []simhost.Runtime{simhost.Runc, simhost.RuncCurrent, simhost.Crun} {
			via := simhost.Via{Door: door, Runtime: runtime}
			all = append(all, setup{simhost.V1, via}, setup{simhost.V2, via})
		}
		all = append(all, setup{simhost.V1, simhost.Via{Door: door, Runtime: simhost.CrunOld}})
	}
	return all
}
