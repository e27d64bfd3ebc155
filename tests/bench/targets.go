package main

import (
	"math"
	"strings"
)

// otherBuildLimit lets a warm start add 10% more time than the other build's does.
const otherBuildLimit = 1.1

// A target is a limit on a figure of this build's shim and hook.
type target struct {
	name  string
	limit float64
	// exact is set if a lower value is a miss too.
	exact bool
	// goal is set if a miss by the shim is only printed, and does not fail the benchmark.
	goal bool
	// value is NaN if what it needs was not measured.
	value func(entryPoint) float64
}

func (t target) missedBy(e entryPoint) bool {
	return t.value(e) > t.limit || t.exact && t.value(e) < t.limit
}

// verdict returns the words that end the target's row, and whether the benchmark must fail.
func (t target) verdict() (words string, failed bool) {
	var missedBy []string
	for _, e := range ourEntryPoints {
		if t.missedBy(e) {
			missedBy = append(missedBy, "the "+string(e))
		}
	}
	by := strings.Join(missedBy, " and ")
	switch {
	case by != "" && t.goal && !t.missedBy(hook):
		return "goal missed by " + by, false
	case by != "":
		return "MISSED by " + by, true
	case math.IsNaN(t.value(shim)):
		return "not measured", false
	case t.goal:
		return "goal met", false
	}
	return "met", false
}

// ratio divides value by base. Noise can make a small base zero or negative; the
// ratio is then infinite, so that it cannot meet a target by accident.
func ratio(value, base float64) float64 {
	if base <= 0 && !math.IsNaN(value) {
		return math.Inf(1)
	}
	return value / base
}

func (res *results) otherBuildTarget() target {
	return target{name: "8 GPUs: added / the other build's", limit: otherBuildLimit, value: func(e entryPoint) float64 {
		return res.ofOtherAdded(e, compareWarm(res.wall, e).difference)
	}}
}

func (res *results) targets() []target {
	ofToolkit := func(w *workload) func(entryPoint) float64 {
		return func(e entryPoint) float64 { return ratio(res.added(w, e), res.added(w, toolkit)) }
	}
	ofWarm := func(w *workload) func(entryPoint) float64 {
		return func(e entryPoint) float64 { return ratio(res.added(w, e), res.added(warm, e)) }
	}
	inits := func(w *workload) func(entryPoint) float64 {
		return func(e entryPoint) float64 {
			if n, counted := res.nvmlInits[cell{w, e}]; counted {
				return float64(n)
			}
			return math.NaN()
		}
	}
	memory := func(e entryPoint) float64 {
		if peak, measured := res.memory[e]; measured {
			return float64(peak) / 1e6
		}
		return math.NaN()
	}
	return []target{
		res.otherBuildTarget(),
		{name: "8 GPUs: added / the toolkit's", limit: 1.0 / 10, value: ofToolkit(warm)},
		{name: "8 GPUs: added / bare time", limit: 0.4, goal: true, value: func(e entryPoint) float64 { return ratio(res.added(warm, e), res.median(warm, bare)) }},
		{name: "every capability: added / the toolkit's", limit: 1.0 / 6, value: ofToolkit(everyCapability)},
		{name: "no GPUs: added / the toolkit's", limit: 1.0 / 2, value: ofToolkit(noGPUs)},
		{name: "64 starts, 16 at a time: time / bare time", limit: 1.4, goal: true, value: func(e entryPoint) float64 { return ratio(res.median(burst, e), res.median(burst, bare)) }},
		{name: "5,000 libraries: added / the small image's", limit: 1.5, value: ofWarm(bigImage)},
		{name: "80 GPUs: added / that with 8", limit: 10, value: ofWarm(manyGPUs)},
		{name: "10 times the spec: added / the usual one's", limit: 10, value: ofWarm(bigSpec)},
		{name: "peak memory, MB", limit: 16, value: memory},
		{name: "NVML initialisations: warm", limit: 0, exact: true, value: inits(warm)},
		{name: "NVML initialisations: cold", limit: 1, exact: true, value: inits(cold)},
		{name: "NVML initialisations: 64 cold at once", limit: 1, exact: true, value: inits(coldBurst)},
	}
}
