package main

import (
	"fmt"
	"io"
	"math"
	"text/tabwriter"
)

// table calls fill with a writer that aligns tab-separated columns.
func table(out io.Writer, title string, fill func(io.Writer)) {
	fmt.Fprintf(out, "\n%s\n", title)
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fill(w)
	w.Flush()
}

// print writes the report for one cgroup version, and returns the number of missed targets.
func (res *results) print(out io.Writer, o options) (missed int) {
	res.printTimes(out, o.workloads)
	res.printComparison(out)
	if o.warmOnly {
		return res.printTargets(out, []target{res.otherBuildTarget()})
	}
	res.printSteps(out)
	return res.printTargets(out, res.targets())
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

// printSteps has a row for every step that any program of either build logged.
func (res *results) printSteps(out io.Writer) {
	var columns []entryPoint
	var rows []step
	for _, e := range res.entryPoints {
		if e.usesGPUHook() {
			columns = append(columns, e)
		}
		for _, s := range res.steps[e] {
			if findStep(rows, s.program, s.name) < 0 {
				rows = append(rows, s)
			}
		}
	}
	if len(rows) == 0 {
		fmt.Fprintln(out, "\nThe programs' debug log names no steps.")
		return
	}
	table(out, "gpuhook's own steps in a warm start with 8 GPUs, by entry point: median in ms", func(out io.Writer) {
		fmt.Fprint(out, "program\tstep")
		for _, e := range columns {
			fmt.Fprintf(out, "\t%s", e)
		}
		fmt.Fprintln(out)
		for _, row := range rows {
			fmt.Fprintf(out, "%s\t%s", row.program, row.name)
			for _, e := range columns {
				if at := findStep(res.steps[e], row.program, row.name); at >= 0 {
					fmt.Fprintf(out, "\t%.2f", quantile(res.steps[e][at].took, 0.5))
				} else {
					fmt.Fprint(out, "\t-")
				}
			}
			fmt.Fprintln(out)
		}
	})
}

// printTargets returns how many of the targets were missed. Goals do not count.
func (res *results) printTargets(out io.Writer, targets []target) (missed int) {
	table(out, "Targets", func(out io.Writer) {
		fmt.Fprint(out, "\tlimit")
		for _, e := range res.entryPoints[1:] {
			fmt.Fprintf(out, "\t%s", e)
		}
		fmt.Fprintln(out, "\t")
		for _, t := range targets {
			fmt.Fprintf(out, "%s\t%.3g", t.name, t.limit)
			for _, e := range res.entryPoints[1:] {
				if math.IsNaN(t.value(e)) {
					fmt.Fprint(out, "\t-")
				} else {
					fmt.Fprintf(out, "\t%.3g", t.value(e))
				}
			}
			words, failed := t.verdict()
			fmt.Fprintf(out, "\t%s\n", words)
			if failed {
				missed++
			}
		}
	})
	return missed
}
