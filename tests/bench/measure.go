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

// A burst takes as long as many single starts, so it runs only once in burstEvery rounds.
const burstEvery = 10

func measure(o options, cgroups simhost.Cgroups) (_ *results, err error) {
	res := &results{
		entryPoints: []entryPoint{bare, shim, hook, baseline},
		wall:        map[cell][]time.Duration{}, cpu: map[cell][]time.Duration{},
		nvmlInits: map[cell]int{}, memory: map[entryPoint]int{}, steps: map[entryPoint][]step{},
	}
	if o.peer != "" {
		res.entryPoints = append(res.entryPoints, toolkit)
	}
	rigs := map[hostKind]*rig{}
	for _, w := range append([]*workload{warm}, o.workloads...) {
		if rigs[w.host] != nil {
			continue
		}
		r, rigErr := newRig(o, cgroups, w.host)
		if rigErr != nil {
			return nil, rigErr
		}
		defer func() { err = errors.Join(err, r.close()) }()
		rigs[w.host] = r
	}

	var cells []cell
	for _, w := range o.workloads {
		for _, e := range res.entryPoints {
			if e != toolkit && e != baseline || w.withToolkit {
				cells = append(cells, cell{w, e})
			}
		}
	}
	// Round 0 fills the page cache and the discovery cache, and does not count.
	for round := range o.rounds + 1 {
		if round%10 == 1 {
			log.Printf("cgroup %s: round %d of %d", cgroups, round, o.rounds)
		}
		rand.Shuffle(len(cells), func(i, j int) { cells[i], cells[j] = cells[j], cells[i] })
		for _, c := range cells {
			if c.starts > 1 && round%burstEvery != 1 {
				continue
			}
			s, err := rigs[c.host].start(c.workload, c.entryPoint)
			if err != nil {
				return nil, err
			}
			if round > 0 {
				res.wall[c], res.cpu[c] = append(res.wall[c], s.Wall), append(res.cpu[c], s.CPU)
			}
		}
	}
	return res, res.inspect(o, rigs)
}

// inspect takes the measurements that would disturb the timed starts.
func (res *results) inspect(o options, rigs map[hostKind]*rig) (err error) {
	for _, e := range res.entryPoints[1:] {
		if e == baseline {
			continue
		}
		// The warm start comes right after a cold one, so the discovery cache cannot have expired.
		for _, w := range []*workload{coldBurst, cold, warm} {
			if w == coldBurst && (e == toolkit || !slices.Contains(o.workloads, burst)) {
				continue
			}
			s, err := rigs[w.host].start(w, e)
			if err != nil {
				return err
			}
			res.nvmlInits[cell{w, e}] = s.nvmlInits
		}
		for _, w := range o.workloads {
			if w.starts > 1 || w.cold || e == toolkit && !w.withToolkit {
				continue
			}
			peak, err := rigs[w.host].peakMemory(w, e)
			if err != nil {
				return err
			}
			res.memory[e] = max(res.memory[e], peak)
		}
	}
	for _, e := range ourEntryPoints {
		if res.steps[e], err = rigs[warm.host].steps(e, min(o.rounds, 15)); err != nil {
			return err
		}
	}
	return nil
}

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
