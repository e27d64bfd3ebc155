package main

import (
	"fmt"
	"io"
	"math"
	"slices"
	"time"
)

// A comparison says how much longer this build takes than the other, in
// milliseconds. Its fields are NaN if there were no samples.
type comparison struct {
	// difference is the median of the differences within the pairs of starts.
	difference float64
	// low and high bound a 95% confidence interval of that median. They are
	// infinite if there are too few pairs for one.
	low, high float64
}

// compare takes samples in pairs: this[i] and other[i] ran one right after the
// other. A change in the machine's load slows both starts of a pair and cancels
// out, and the median ignores the pairs in which only one start was disturbed.
func compare(this, other []time.Duration) comparison {
	n := min(len(this), len(other))
	if n == 0 {
		return comparison{math.NaN(), math.NaN(), math.NaN()}
	}
	differences := make([]time.Duration, n)
	for i := range differences {
		differences[i] = this[i] - other[i]
	}
	slices.Sort(differences)
	c := comparison{quantile(differences, 0.5), math.Inf(-1), math.Inf(1)}
	// Each pair falls below the true median with a chance of one half, whatever the
	// noise is like. The number of such pairs has a standard deviation of √n/2.
	if rank := int((float64(n) + 1 - 1.96*math.Sqrt(float64(n))) / 2); rank >= 1 {
		c.low, c.high = milliseconds(differences[rank-1]), milliseconds(differences[n-rank])
	}
	return c
}

// compareWarm compares the warm starts through e with the other build's.
func compareWarm(samples map[cell][]time.Duration, e entryPoint) comparison {
	return compare(samples[cell{warm, e}], samples[cell{warm, inOtherBuild[e]}])
}

// otherAdded returns what the other build adds to a warm start through e. It is
// taken round by round, like the difference between the builds.
func (res *results) otherAdded(e entryPoint) float64 {
	return compare(res.wall[cell{warm, inOtherBuild[e]}], res.wall[cell{warm, bare}]).difference
}

// ofOtherAdded turns a difference between the builds into the ratio of what they add.
func (res *results) ofOtherAdded(e entryPoint, difference float64) float64 {
	added := res.otherAdded(e)
	return ratio(added+difference, added)
}

func (res *results) printComparison(out io.Writer) {
	pairs := len(res.wall[cell{warm, otherShim}])
	if pairs == 0 {
		return
	}
	title := fmt.Sprintf("A warm start beside the other build's: medians of %d pairs in ms, with 95%% confidence intervals", pairs)
	var unsure []entryPoint
	table(out, title, func(out io.Writer) {
		fmt.Fprintln(out, "\tthe other adds\tthis build minus the other\tratio of what they add\tCPU: this build minus the other")
		for _, e := range ourEntryPoints {
			wall, cpu := compareWarm(res.wall, e), compareWarm(res.cpu, e)
			low, high := res.ofOtherAdded(e, wall.low), res.ofOtherAdded(e, wall.high)
			fmt.Fprintf(out, "%s\t%.1f\t%s\t%.2f (%.2f to %.2f)\t%s\n", e, res.otherAdded(e), wall, res.ofOtherAdded(e, wall.difference), low, high, cpu)
			if math.IsInf(high, 1) || low <= otherBuildLimit && otherBuildLimit < high {
				unsure = append(unsure, e)
			}
		}
	})
	for _, e := range unsure {
		fmt.Fprintf(out, "For the %s, noise could put the ratio on either side of %g. Use more -rounds or an idle machine.\n", e, otherBuildLimit)
	}
}

func (c comparison) String() string {
	return fmt.Sprintf("%+.2f (%+.2f to %+.2f)", c.difference, c.low, c.high)
}
