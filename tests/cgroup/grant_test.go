package cgroup

import (
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

func addCgroupNamespace(b *simtest.Bundle) {
	b.Spec.Linux.Namespaces = append(b.Spec.Linux.Namespaces, specs.LinuxNamespace{Type: specs.CgroupNamespace})
}

// Each host is new, so the hook asks NVML, which fails if the cgroup denies it a
// GPU. At createContainer the hook starts inside the container's cgroup.
func TestGrantOpensOnlyTheGPU(t *testing.T) {
	all := setups(simhost.Prestart, simhost.CreateRuntime, simhost.CreateContainer, simhost.Shim)
	simtest.Each(t, all, func(t *testing.T, s setup) {
		h := simtest.New(t, simhost.Options{Cgroups: s.cgroups})
		b := gpuBundle(h, ownRules...)
		addCgroupNamespace(b)
		before := surveyRun(t, b, plain(s.via))
		before.expect(t, "without gpuhook", survey{gpu0: closed, gpu1: closed, ownRW: open, ownRead: "r--", ownRange: open})

		b.Start(s.via, "sleep", "inf")
		check := func(when string) {
			r := b.Call(s.via, "exec", b.ID, "sh", "-ec", surveyScript)
			simtest.Check(t, r.Err())
			parseSurvey(t, r.Stdout).expect(t, when, before.withGrant())
		}
		check("with gpuhook")

		// The simulated v2 host has no controller whose limit could change.
		limits := `{}`
		if s.cgroups == simhost.V1 {
			limits = `{"pids": {"limit": 100}}`
		}
		h.WriteFile("/limits.json", limits, 0o644)
		simtest.Check(t, b.Call(s.via, "update", "--resources", "/limits.json", b.ID).Err())
		check("after an update")
	})
}

func TestGrantUnderOtherRules(t *testing.T) {
	simtest.Each(t, setups(simhost.CreateRuntime, simhost.Shim), func(t *testing.T, s setup) {
		h := simtest.New(t, simhost.Options{Cgroups: s.cgroups})
		for _, tc := range []struct {
			name   string
			rules  []specs.LinuxDeviceCgroup
			before survey
		}{
			{"privileged", []specs.LinuxDeviceCgroup{allowAll}, survey{gpu1: open, stranger: open}},
			// runc then denies everything, and crun nothing.
			{"no rules", nil, nil},
			{"GPU for reading", []specs.LinuxDeviceCgroup{{Access: "rwm"}, rule(true, 195, 2, "r")}, survey{gpu0: "r--"}},
		} {
			b := gpuBundle(h, tc.rules...)
			before := surveyRun(t, b, plain(s.via))
			before.expect(t, tc.name+", without gpuhook", tc.before)
			surveyRun(t, b, s.via).expect(t, tc.name, before.withGrant())
		}
	})
}

func TestGrantLiftsADenialOfTheGPUAlone(t *testing.T) {
	simtest.Each(t, []simhost.Cgroups{simhost.V1, simhost.V2}, func(t *testing.T, cgroups simhost.Cgroups) {
		h := simtest.New(t, simhost.Options{Cgroups: cgroups})
		via := simhost.Via{Door: simhost.Prestart}
		b := gpuBundle(h, allowAll, rule(false, 195, 2, "rw"), rule(false, 195, 3, "rw"))
		before := surveyRun(t, b, plain(via))
		before.expect(t, "without gpuhook", survey{gpu0: closed, gpu1: closed, stranger: open})
		surveyRun(t, b, via).expect(t, "with gpuhook", before.withGrant())
	})
}

func expectRefusal(t *testing.T, r simhost.Result, words ...string) {
	t.Helper()
	for _, want := range words {
		if r.ExitCode == 0 || !strings.Contains(r.Stderr+r.HookStderr, want) {
			t.Errorf("want a refusal with %q, got %s", want, r)
		}
	}
}

// The kernel accepts the rule without effect, which must not pass for success.
func TestDeniedRangeOnV1IsRefused(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{Cgroups: simhost.V1})
	b := gpuBundle(h, allowAll, rangeRule(false, 195))
	expectRefusal(t, b.Run(simhost.Via{Door: simhost.Prestart}), "stays denied", "a whole range")
}

func TestParentCgroupIsNeverWidened(t *testing.T) {
	simtest.Each(t, []simhost.Cgroups{simhost.V1, simhost.V2}, func(t *testing.T, cgroups simhost.Cgroups) {
		h := simtest.New(t, simhost.Options{Cgroups: cgroups})
		parent := gpuBundle(h, ownRules...)
		parent.Start(simhost.Via{}, "sleep", "inf")
		b := gpuBundle(h, ownRules...)
		b.Spec.Linux.CgroupsPath = parent.Spec.Linux.CgroupsPath + "/child"
		expectRefusal(t, b.Run(simhost.Via{Door: simhost.Prestart}), "a parent cgroup")
		r := parent.Call(simhost.Via{}, "exec", parent.ID, "sh", "-ec", surveyScript)
		parseSurvey(t, r.Stdout).expect(t, "the parent", survey{gpu0: closed})
	})
}

// With its cgroup manager off, crun leaves the container in its own cgroup.
func TestRuntimesCgroupIsNeverWidened(t *testing.T) {
	simtest.Each(t, []simhost.Door{simhost.CreateRuntime, simhost.CreateContainer}, func(t *testing.T, door simhost.Door) {
		h := simtest.New(t, simhost.Options{Cgroups: simhost.V1})
		via := simhost.Via{Door: door, Runtime: simhost.Crun}
		b := gpuBundle(h, ownRules...)
		// NVML could not see the GPUs from that cgroup, so have them remembered.
		b.Sh(simhost.Via{Door: simhost.CreateRuntime}, "true")
		b.Spec.Linux.Resources = nil
		simtest.Check(t, b.WriteSpec(via))
		const rules = "c 1:* rwm\nc 5:* rwm\nc 136:* rwm\nc *:* m\n"
		got := h.Sh(`cd /sys/fs/cgroup/devices; mkdir engine; cd engine; echo a >devices.deny
			printf '` + rules + `' | while read -r rule; do echo "$rule" >devices.allow; done
			echo 0 >cgroup.procs
			crun --cgroup-manager disabled run --bundle ` + b.Dir + ` ` + b.ID + `
			cat devices.list`)
		if got != rules {
			t.Errorf("the runtime's cgroup has\n%swant\n%s", got, rules)
		}
	})
}

func TestCgroupsMountedElsewhere(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{Cgroups: simhost.V1})
	h.Sh(`cd /sys/fs/cgroup; mkdir other; mount --bind devices other; umount devices; rmdir devices`)
	b := gpuBundle(h, ownRules...)
	surveyRun(t, b, simhost.Via{Door: simhost.Prestart}).expect(t, "with gpuhook", survey{gpu1: closed}.withGrant())
}

func TestUserNamespace(t *testing.T) {
	simtest.Each(t, []simhost.Cgroups{simhost.V1, simhost.V2}, func(t *testing.T, cgroups simhost.Cgroups) {
		h := simtest.New(t, simhost.Options{Cgroups: cgroups})
		b := h.NewBundle(simhost.BundleOptions{Env: []string{wantGPU0}, UserNamespace: true})
		if got := b.Sh(simhost.Via{Door: simhost.CreateRuntime}, simhost.OpenScript("/dev/nvidia2")); got != "allowed\n" {
			t.Errorf("open GPU 0: %s", got)
		}
		expectRefusal(t, b.Run(simhost.Via{Door: simhost.CreateContainer}), "createRuntime")
	})
}
