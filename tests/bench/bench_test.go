package main

import (
	"flag"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gpuhook/gpuhook/tests/assets"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

// measure checks each container's GPUs and libraries. This test asserts nothing about time.
func TestEveryWorkloadRuns(t *testing.T) {
	simtest.New(t, simhost.Options{}) // This skips the test before any download if there can be no host.
	few := &workload{name: "few at once", starts: 3, atOnce: 2}
	o := options{rounds: 1, against: builtPrograms(t), runtime: simhost.Runc, workloads: []*workload{few}}
	for _, w := range timed {
		if w != burst {
			o.workloads = append(o.workloads, w)
		}
	}
	res, err := measure(o, simhost.V2)
	simtest.Check(t, err)
	var out strings.Builder
	res.print(&out, o)
	if strings.Contains(out.String(), "NaN") {
		t.Errorf("a figure is missing:\n%s", &out)
	}
	for _, e := range []entryPoint{shim, hook, otherShim, otherHook} {
		if len(res.steps[e]) == 0 || res.memory[e] < 1<<20 || res.nvmlInits[cell{cold, e}] != 1 {
			t.Errorf("steps, memory or NVML's initialisations were not measured for the %s:\n%s", e, &out)
		}
	}
}

func builtPrograms(t *testing.T) string {
	t.Helper()
	checkout, err := assets.Checkout()
	simtest.Check(t, err)
	return filepath.Join(checkout, "bin")
}

// The other build's programs are broken here, so only its own starts may fail.
func TestOtherBuildRunsItsOwnPrograms(t *testing.T) {
	simtest.New(t, simhost.Options{})
	o := options{rounds: 1, against: t.TempDir(), warmOnly: true, runtime: simhost.Runc, workloads: []*workload{warm}}
	for _, name := range startPrograms {
		simtest.Check(t, os.WriteFile(filepath.Join(o.against, name), []byte("#!/bin/sh\nexit 1\n"), 0o755))
	}
	_, err := measure(o, simhost.V2)
	if err == nil || !strings.HasPrefix(err.Error(), warm.name+", other ") {
		t.Errorf("got %v, want a failed start of the other build", err)
	}
}

func ms(values ...float64) (samples []time.Duration) {
	for _, v := range values {
		samples = append(samples, time.Duration(v*float64(time.Millisecond)))
	}
	return samples
}

func TestVerdicts(t *testing.T) {
	type samples = map[cell][]time.Duration
	for _, tc := range []struct {
		name     string
		wall     samples
		inits    map[cell]int
		warmOnly bool
		// rows must be in the report, whatever the spaces between their words.
		rows   []string
		missed int
	}{
		{
			name: "toolkit and NVML",
			wall: samples{
				{warm, bare}: ms(50), {warm, shim}: ms(65), {warm, hook}: ms(55), {warm, toolkit}: ms(150),
				{noGPUs, bare}: ms(50), {noGPUs, shim}: ms(50), {noGPUs, hook}: ms(50), {noGPUs, toolkit}: ms(49),
			},
			inits: map[cell]int{{cold, shim}: 1, {cold, hook}: 0},
			rows: []string{
				"8 GPUs: added / the other build's 1.1 - - - not measured",
				"8 GPUs: added / the toolkit's 0.1 0.15 0.05 1 MISSED by the shim",
				"8 GPUs: added / bare time 0.4 0.3 0.1 2 goal met",
				"no GPUs: added / the toolkit's 0.5 +Inf +Inf +Inf MISSED by the shim and the hook",
				"80 GPUs: added / that with 8 10 - - - not measured",
				"NVML initialisations: cold 1 1 0 - MISSED by the hook",
			},
			missed: 3,
		},
		{
			name: "a goal binds only the hook",
			wall: samples{
				{warm, bare}: ms(50), {warm, shim}: ms(80), {warm, hook}: ms(65),
				{burst, bare}: ms(1000), {burst, shim}: ms(1800), {burst, hook}: ms(1500),
			},
			rows:   []string{"0.4 0.6 0.3 - goal missed by the shim", "1.4 1.8 1.5 - MISSED by the shim and the hook"},
			missed: 1,
		},
		{
			name: "at the limit, and faster",
			wall: samples{{warm, bare}: ms(50), {warm, shim}: ms(83), {warm, otherShim}: ms(80), {warm, hook}: ms(60), {warm, otherHook}: ms(70)},
			rows: []string{"the other build's 1.1 1.1 0.5 - met", "For the shim, noise could put the ratio on either side of 1.1."},
		},
		{
			name:   "the limit is on the added time, not the whole time",
			wall:   samples{{warm, bare}: ms(60), {warm, shim}: ms(90), {warm, otherShim}: ms(90), {warm, hook}: ms(83), {warm, otherHook}: ms(80)},
			rows:   []string{"the other build's 1.1 1 1.15 - MISSED by the hook"},
			missed: 1,
		},
		{
			// The load rises after the second round, and one start of the shim is disturbed.
			// The medians of the two shims are 51 ms apart.
			name: "noise cancels within pairs",
			wall: samples{
				{warm, bare}: ms(50, 50, 100, 100, 50),
				{warm, shim}: ms(71, 400, 121, 121, 71), {warm, otherShim}: ms(70, 70, 120, 120, 70),
				{warm, hook}: ms(60, 60, 110, 110, 60), {warm, otherHook}: ms(60, 60, 110, 110, 60),
			},
			rows: []string{"the other build's 1.1 1.05 1 - met"},
		},
		{
			name:   "the other build seems to add nothing",
			wall:   samples{{warm, bare}: ms(50), {warm, shim}: ms(70), {warm, otherShim}: ms(49), {warm, hook}: ms(60), {warm, otherHook}: ms(60)},
			rows:   []string{"the other build's 1.1 +Inf 1 - MISSED by the shim"},
			missed: 1,
		},
		{
			name:     "-warm judges only the comparison",
			wall:     samples{{warm, bare}: ms(50), {warm, shim}: ms(86), {warm, otherShim}: ms(80), {warm, hook}: ms(60), {warm, otherHook}: ms(60)},
			inits:    map[cell]int{{cold, shim}: 2},
			warmOnly: true,
			rows:     []string{"the other build's 1.1 1.2 1 - MISSED by the shim"},
			missed:   1,
		},
	} {
		t.Run(tc.name, func(t *testing.T) {
			res := results{entryPoints: []entryPoint{bare, shim, hook, toolkit}, wall: tc.wall, nvmlInits: tc.inits}
			var out strings.Builder
			if missed := res.print(&out, options{warmOnly: tc.warmOnly}); missed != tc.missed {
				t.Errorf("%d targets were missed, want %d:\n%s", missed, tc.missed, &out)
			}
			for _, row := range tc.rows {
				if !strings.Contains(strings.Join(strings.Fields(out.String()), " "), row) {
					t.Errorf("no row %q in:\n%s", row, &out)
				}
			}
		})
	}
}

func TestConfidenceInterval(t *testing.T) {
	// Tables of the sign test give the 40th and the 61st of 100 values, and no interval for 5.
	for n, want := range map[int]comparison{100: {50.5, 40, 61}, 5: {3, math.Inf(-1), math.Inf(1)}} {
		var this, other []time.Duration
		for i := n; i > 0; i-- {
			this, other = append(this, ms(float64(50+i))...), append(other, ms(50)...)
		}
		if got := compare(this, other); got != want {
			t.Errorf("%d pairs give %v, want %v", n, got, want)
		}
	}
}

func TestBuildsRunInPairsAndTakeTurns(t *testing.T) {
	for _, o := range []options{
		{against: "other", peer: "toolkit", workloads: timed},
		{against: "other", warmOnly: true, workloads: []*workload{warm}},
	} {
		starts, wentFirst := map[cell]int{}, map[cell]int{}
		for round := 1; round <= 2*burstEvery; round++ {
			cells := o.schedule(round)
			for _, c := range cells {
				starts[c]++
			}
			cells = slices.DeleteFunc(cells, func(c cell) bool { return !c.usesGPUHook() })
			for pair := range slices.Chunk(cells, 2) {
				a, b := pair[0], pair[1]
				if a.workload != b.workload || a.isShim() != b.isShim() || a.hostKind() == b.hostKind() {
					t.Fatalf("%s, %s is followed by %s, %s; want the same start on the other build's host", a.name, a.entryPoint, b.name, b.entryPoint)
				}
				wentFirst[a]++
			}
		}
		for c, n := range starts {
			if c.usesGPUHook() && (wentFirst[c]*2 != n || starts[cell{c.workload, bare}] != n) {
				t.Errorf("%s, %s went first in %d of %d pairs, beside %d bare starts", c.name, c.entryPoint, wentFirst[c], n, starts[cell{c.workload, bare}])
			}
		}
	}
}

func TestWarmFlag(t *testing.T) {
	parse := func(args string) (options, error) {
		return parseFlags(flag.NewFlagSet("bench", flag.ContinueOnError), strings.Fields(args))
	}
	for args, want := range map[string]options{
		"-warm -against dir -peer toolkit":         {rounds: warmOnlyRounds, cgroups: []simhost.Cgroups{simhost.V2}},
		"-warm -against dir -rounds 7 -cgroups v1": {rounds: 7, cgroups: []simhost.Cgroups{simhost.V1}},
	} {
		want.against, want.warmOnly, want.runtime, want.workloads = "dir", true, simhost.Runc, []*workload{warm}
		if got, err := parse(args); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v; want %+v", args, got, err, want)
		}
	}
	for _, args := range []string{"-warm", "-warm -against dir -only cold"} {
		if _, err := parse(args); err == nil {
			t.Errorf("%s was accepted", args)
		}
	}
}

func TestStepsMayHaveAnyNames(t *testing.T) {
	got, err := parseSteps(`level=debug msg="steps: one=1000us two words=2000us one=500us" program=hook
level=debug msg="steps: one=3000us" program=shim
level=debug msg="steps: one=4000us" program=hook
`)
	want := []step{{"hook", "one", ms(1.5, 4)}, {"hook", "two words", ms(2)}, {"shim", "one", ms(3)}}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
}

func TestQuantile(t *testing.T) {
	samples := []time.Duration{40e6, 10e6, 30e6, 20e6}
	for q, want := range map[float64]float64{0: 10, 0.5: 25, 0.95: 38.5, 1: 40} {
		if got := quantile(samples, q); math.Abs(got-want) > 1e-6 {
			t.Errorf("quantile %v is %v, want %v", q, got, want)
		}
	}
}
