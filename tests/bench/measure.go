package main

import (
	"errors"
	"log"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/gpuhook/gpuhook/tests/simhost"
)

// A cell of the report is one workload, started through one entry point.
type cell struct {
	*workload
	entryPoint
}

// hostKind returns the kind of host on which the cell runs.
func (c cell) hostKind() hostKind {
	kind := c.host
	kind.otherBuild = c.isOtherBuild()
	return kind
}

// results holds the measurements for one cgroup version.
type results struct {
	entryPoints []entryPoint
	wall, cpu   map[cell][]time.Duration
	// nvmlInits counts the calls of nvmlInit in one run.
	nvmlInits map[cell]int
	// memory is the peak over all single warm starts, in bytes.
	memory map[entryPoint]int
	steps  map[entryPoint][]step
}

const (
	// A burst takes as long as many single starts, so it runs only once in burstEvery rounds.
	burstEvery = 10
	// The comparison with another build looks for a difference of about a millisecond,
	// which takes many samples. A full run repeats the warm row this often in each round.
	warmRepeats = 8
)

// entryPoints returns the columns of the report.
func (o options) entryPoints() []entryPoint {
	list := []entryPoint{bare, shim, hook}
	if o.against != "" {
		list = append(list, otherShim, otherHook)
	}
	if o.warmOnly {
		return list
	}
	list = append(list, baseline)
	if o.peer != "" {
		list = append(list, toolkit)
	}
	return list
}

// schedule returns the starts of one round, in a new random order.
func (o options) schedule(round int) []cell {
	var groups [][]cell
	for _, w := range o.workloads {
		switch {
		case w.starts > 1:
			if round%burstEvery == 1 {
				groups = append(groups, o.groups(w, round/burstEvery)...)
			}
		case w == warm && o.against != "" && !o.warmOnly:
			for repeat := range warmRepeats {
				row := o.groups(w, repeat)
				if repeat > 0 {
					// The toolkit is slow, and the comparison needs neither it nor the baseline.
					row = slices.DeleteFunc(row, func(g []cell) bool { return g[0].entryPoint == toolkit || g[0].entryPoint == baseline })
				}
				groups = append(groups, row...)
			}
		default:
			groups = append(groups, o.groups(w, round)...)
		}
	}
	rand.Shuffle(len(groups), func(i, j int) { groups[i], groups[j] = groups[j], groups[i] })
	return slices.Concat(groups...)
}

// groups returns the cells of one row, in groups that a round must keep together.
// The same start of both builds is one group, so that the two meet the same load.
// The other build goes first in odd turns.
func (o options) groups(w *workload, turn int) (groups [][]cell) {
	for _, e := range o.entryPoints() {
		if e.isOtherBuild() || (e == toolkit || e == baseline) && !w.withToolkit {
			continue
		}
		group := []cell{{w, e}}
		if e.isOurs() && o.against != "" {
			group = append(group, cell{w, inOtherBuild[e]})
		}
		if turn%2 == 1 {
			slices.Reverse(group)
		}
		groups = append(groups, group)
	}
	return groups
}

func measure(o options, cgroups simhost.Cgroups) (_ *results, err error) {
	res := &results{
		entryPoints: o.entryPoints(),
		wall:        map[cell][]time.Duration{}, cpu: map[cell][]time.Duration{},
		nvmlInits: map[cell]int{}, memory: map[entryPoint]int{}, steps: map[entryPoint][]step{},
	}
	rigs := map[hostKind]*rig{}
	for _, w := range append([]*workload{warm}, o.workloads...) {
		for _, e := range res.entryPoints {
			kind := cell{w, e}.hostKind()
			if rigs[kind] != nil {
				continue
			}
			r, rigErr := newRig(o, cgroups, kind)
			if rigErr != nil {
				return nil, rigErr
			}
			defer func() { err = errors.Join(err, r.close()) }()
			rigs[kind] = r
		}
	}

	// Round 0 fills the page cache and the discovery cache, and does not count.
	for round := range o.rounds + 1 {
		if round%10 == 1 && !o.warmOnly {
			log.Printf("cgroup %s: round %d of %d", cgroups, round, o.rounds)
		}
		for _, c := range o.schedule(round) {
			s, err := rigs[c.hostKind()].start(c.workload, c.entryPoint)
			if err != nil {
				return nil, err
			}
			if round > 0 {
				res.wall[c], res.cpu[c] = append(res.wall[c], s.Wall), append(res.cpu[c], s.CPU)
			}
		}
	}
	if o.warmOnly {
		return res, nil
	}
	return res, res.inspect(o, rigs)
}

// inspect takes the measurements that would disturb the timed starts.
func (res *results) inspect(o options, rigs map[hostKind]*rig) (err error) {
	for _, e := range res.entryPoints {
		if e == bare || e == baseline {
			continue
		}
		rigFor := func(w *workload) *rig { return rigs[cell{w, e}.hostKind()] }
		// The warm start comes right after a cold one, so the discovery cache cannot have expired.
		for _, w := range []*workload{coldBurst, cold, warm} {
			if w == coldBurst && (e == toolkit || !slices.Contains(o.workloads, burst)) {
				continue
			}
			s, err := rigFor(w).start(w, e)
			if err != nil {
				return err
			}
			res.nvmlInits[cell{w, e}] = s.nvmlInits
		}
		for _, w := range o.workloads {
			if w.starts > 1 || w.cold || e == toolkit && !w.withToolkit {
				continue
			}
			peak, err := rigFor(w).peakMemory(w, e)
			if err != nil {
				return err
			}
			res.memory[e] = max(res.memory[e], peak)
		}
		if e.usesGPUHook() {
			if res.steps[e], err = rigFor(warm).steps(e, min(o.rounds, 15)); err != nil {
				return err
			}
		}
	}
	return nil
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// quantile returns milliseconds, or NaN if there is no sample.
func quantile(samples []time.Duration, q float64) float64 {
	if len(samples) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(samples))
	at, between := math.Modf(q * float64(len(sorted)-1))
	low, high := sorted[int(at)], sorted[min(int(at)+1, len(sorted)-1)]
	return (float64(low) + between*float64(high-low)) / float64(time.Millisecond)
}

func (res *results) median(w *workload, e entryPoint) float64 {
	return quantile(res.wall[cell{w, e}], 0.5)
}

func (res *results) added(w *workload, e entryPoint) float64 {
	return res.median(w, e) - res.median(w, bare)
}
