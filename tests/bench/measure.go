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

// A cell is a workload through a door.
type cell struct {
	*workload
	door
}

// results are those of one cgroup version.
type results struct {
	doors     []door
	wall, cpu map[cell][]time.Duration
	// nvmlInits counts the calls of nvmlInit in one run.
	nvmlInits map[cell]int
	// memory is the peak over all single warm starts, in bytes.
	memory map[door]int
	steps  map[door][]step
}

// burstEvery is how many rounds there are for each run of a burst, which is many starts in itself.
const burstEvery = 10

func measure(o options, cgroups simhost.Cgroups) (_ *results, err error) {
	res := &results{
		doors: []door{bare, shim, hook, floor},
		wall:  map[cell][]time.Duration{}, cpu: map[cell][]time.Duration{},
		nvmlInits: map[cell]int{}, memory: map[door]int{}, steps: map[door][]step{},
	}
	if o.peer != "" {
		res.doors = append(res.doors, toolkit)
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
		for _, d := range res.doors {
			if d != toolkit && d != floor || w.compared {
				cells = append(cells, cell{w, d})
			}
		}
	}
	// Round 0 fills the page cache and the memo, and does not count.
	for round := range o.rounds + 1 {
		if round%10 == 1 {
			log.Printf("cgroup %s: round %d of %d", cgroups, round, o.rounds)
		}
		rand.Shuffle(len(cells), func(i, j int) { cells[i], cells[j] = cells[j], cells[i] })
		for _, c := range cells {
			if c.starts > 1 && round%burstEvery != 1 {
				continue
			}
			s, err := rigs[c.host].start(c.workload, c.door)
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
	for _, d := range res.doors[1:] {
		if d == floor {
			continue
		}
		// In this order, so that the memo cannot have expired before the warm start.
		for _, w := range []*workload{coldBurst, cold, warm} {
			if w == coldBurst && (d == toolkit || !slices.Contains(o.workloads, burst)) {
				continue
			}
			s, err := rigs[w.host].start(w, d)
			if err != nil {
				return err
			}
			res.nvmlInits[cell{w, d}] = s.nvmlInits
		}
		for _, w := range o.workloads {
			if w.starts > 1 || w.cold || d == toolkit && !w.compared {
				continue
			}
			peak, err := rigs[w.host].peakMemory(w, d)
			if err != nil {
				return err
			}
			res.memory[d] = max(res.memory[d], peak)
		}
	}
	for _, d := range ourDoors {
		if res.steps[d], err = rigs[warm.host].steps(d, min(o.rounds, 15)); err != nil {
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

func (res *results) median(w *workload, d door) float64 { return quantile(res.wall[cell{w, d}], 0.5) }

func (res *results) added(w *workload, d door) float64 { return res.median(w, d) - res.median(w, bare) }
