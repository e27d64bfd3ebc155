package main

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

// measure checks each container's GPUs and libraries. This test asserts nothing about time.
func TestEveryWorkloadRuns(t *testing.T) {
	simtest.New(t, simhost.Options{}) // skips before any download if there can be no host
	few := &workload{name: "few at once", starts: 3, atOnce: 2}
	o := options{rounds: 1, runtime: simhost.Runc, workloads: []*workload{few}}
	for _, w := range timed {
		if w != burst {
			o.workloads = append(o.workloads, w)
		}
	}
	res, err := measure(o, simhost.V2)
	simtest.Check(t, err)
	var out strings.Builder
	res.printTimes(&out, o.workloads)
	res.printSteps(&out)
	res.printTargets(&out)
	if strings.Contains(out.String(), "NaN") || !strings.Contains(out.String(), "inventory") {
		t.Errorf("a figure is missing:\n%s", &out)
	}
	for _, e := range ourEntryPoints {
		if res.memory[e] < 1<<20 || res.nvmlInits[cell{cold, e}] != 1 {
			t.Errorf("memory or NVML's initialisations were not measured for the %s:\n%s", e, &out)
		}
	}
}

func TestVerdicts(t *testing.T) {
	ms := func(n time.Duration) []time.Duration { return []time.Duration{n * time.Millisecond} }
	res := results{entryPoints: []entryPoint{bare, shim, hook, toolkit}, wall: map[cell][]time.Duration{
		{warm, bare}: ms(50), {warm, shim}: ms(65), {warm, hook}: ms(55), {warm, toolkit}: ms(150),
		{noGPUs, bare}: ms(50), {noGPUs, shim}: ms(50), {noGPUs, hook}: ms(50), {noGPUs, toolkit}: ms(49),
	}, nvmlInits: map[cell]int{{cold, shim}: 1, {cold, hook}: 0}}
	var out strings.Builder
	missed := res.printTargets(&out)
	for _, row := range []string{
		"8 GPUs: added / the toolkit's 0.1 0.15 0.05 1 MISSED",
		"8 GPUs: added / bare time 0.4 0.3 0.1 2 met",
		"no GPUs: added / the toolkit's 0.5 +Inf +Inf +Inf MISSED",
		"80 GPUs: added / that with 8 10 - - - not measured",
		"NVML initialisations: cold 1 1 0 - MISSED",
	} {
		if !strings.Contains(strings.Join(strings.Fields(out.String()), " "), row) {
			t.Errorf("no row %q in:\n%s", row, &out)
		}
	}
	if missed != 3 {
		t.Errorf("%d targets were missed, want 3", missed)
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
