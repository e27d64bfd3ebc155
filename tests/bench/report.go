package main

import (
	"fmt"
	"io"
	"math"
	"slices"
	"text/tabwriter"
)

// table calls fill with a writer that aligns tab-separated columns.
func table(out io.Writer, title string, fill func(io.Writer)) {
	fmt.Fprintf(out, "\n%s\n", title)
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fill(w)
	w.Flush()
}

func (res *results) printTimes(out io.Writer, workloads []*workload) {
	table(out, "create + start in ms: median (p95), then what that adds to bare in time and in CPU", func(out io.Writer) {
		for _, e := range res.entryPoints {
			fmt.Fprintf(out, "\t%s", e)
			if e != bare {
				fmt.Fprint(out, "\tadds\tCPU")
			}
		}
		fmt.Fprintln(out)
		for _, w := range workloads {
			fmt.Fprint(out, w.name)
			for _, e := range res.entryPoints {
				c := cell{w, e}
				if len(res.wall[c]) == 0 {
					fmt.Fprint(out, "\t-\t-\t-")
					continue
				}
				fmt.Fprintf(out, "\t%.1f (%.1f)", res.median(w, e), quantile(res.wall[c], 0.95))
				if e != bare {
					fmt.Fprintf(out, "\t%+.1f\t%+.1f", res.added(w, e), quantile(res.cpu[c], 0.5)-quantile(res.cpu[cell{w, bare}], 0.5))
				}
			}
			fmt.Fprintln(out)
		}
	})
}

func (res *results) printSteps(out io.Writer) {
	table(out, "gpuhook's own steps in a warm start with 8 GPUs, median in ms", func(out io.Writer) {
		fmt.Fprintln(out, "program\tstep\tthrough the shim\thook alone")
		for _, s := range res.steps[shim] {
			fmt.Fprintf(out, "%s\t%s\t%.2f", s.program, s.name, quantile(s.took, 0.5))
			if at := slices.IndexFunc(res.steps[hook], func(o step) bool { return o.program == s.program && o.name == s.name }); at >= 0 {
				fmt.Fprintf(out, "\t%.2f\n", quantile(res.steps[hook][at].took, 0.5))
			} else {
				fmt.Fprintln(out, "\t-")
			}
		}
	})
}

// printTargets returns how many were missed.
func (res *results) printTargets(out io.Writer) (missed int) {
	table(out, "Targets", func(out io.Writer) {
		fmt.Fprint(out, "\tlimit")
		for _, e := range res.entryPoints[1:] {
			fmt.Fprintf(out, "\t%s", e)
		}
		fmt.Fprintln(out, "\t")
		for _, t := range res.targets() {
			fmt.Fprintf(out, "%s\t%.3g", t.name, t.limit)
			for _, e := range res.entryPoints[1:] {
				if math.IsNaN(t.value(e)) {
					fmt.Fprint(out, "\t-")
				} else {
					fmt.Fprintf(out, "\t%.3g", t.value(e))
				}
			}
			switch {
			case slices.ContainsFunc(ourEntryPoints, t.missedBy):
				missed++
				fmt.Fprintln(out, "\tMISSED")
			case math.IsNaN(t.value(shim)):
				fmt.Fprintln(out, "\tnot measured")
			default:
				fmt.Fprintln(out, "\tmet")
			}
		}
	})
	return missed
}
