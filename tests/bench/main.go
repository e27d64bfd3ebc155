// Command bench measures what gpuhook adds to a container's start on the
// simulated host, and fails if that misses a target.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/gpuhook/gpuhook/tests/simhost"
)

type options struct {
	// peer is the directory of the toolkit's programs.
	peer      string
	rounds    int
	runtime   simhost.Runtime
	cgroups   []simhost.Cgroups
	workloads []*workload
	// cache adds the case of the shared cache.
	cache bool
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("bench: ")
	o, err := parseFlags()
	if err != nil {
		log.Fatal(err)
	}
	missed, err := bench(os.Stdout, o)
	if err != nil {
		log.Fatal(err)
	}
	if missed > 0 {
		log.Fatalf("missed targets: %d", missed)
	}
}

func parseFlags() (o options, err error) {
	flag.StringVar(&o.peer, "peer", "", "a `directory` with the toolkit's "+strings.Join(peerPrograms, ", "))
	flag.IntVar(&o.rounds, "rounds", 40, "how many times each start is timed")
	runtime := flag.String("runtime", string(simhost.Runc), "runc, runc-1.4 or crun")
	cgroups := flag.String("cgroups", "v1,v2", "the cgroup versions")
	only := flag.String("only", "", "a `pattern` for the rows to measure, such as 'GPUs|shared cache'")
	flag.Parse()
	o.runtime = simhost.Runtime(*runtime)
	for _, c := range []simhost.Cgroups{simhost.V1, simhost.V2} {
		if slices.Contains(strings.Split(*cgroups, ","), c.String()) {
			o.cgroups = append(o.cgroups, c)
		}
	}
	pattern, err := regexp.Compile(*only)
	if err != nil {
		return o, fmt.Errorf("-only: %w", err)
	}
	o.workloads = slices.DeleteFunc(slices.Clone(timed), func(w *workload) bool { return !pattern.MatchString(w.name) })
	o.cache = pattern.MatchString("shared cache")
	if o.rounds < 1 || len(o.cgroups) == 0 || len(o.workloads) == 0 && !o.cache || flag.NArg() > 0 {
		return o, errors.New("these flags leave nothing to measure; see -help")
	}
	return o, nil
}

// bench returns the number of missed targets.
func bench(out io.Writer, o options) (missed int, err error) {
	fmt.Fprintf(out, "%s on %d CPUs, %d rounds. NVML is simulated and answers at once.\n", o.runtime, runtime.NumCPU(), o.rounds)
	if o.peer == "" {
		fmt.Fprintln(out, "The targets that compare with the toolkit need PEER=directory.")
	}
	if len(o.workloads) > 0 {
		missed, err = benchStarts(out, o)
	}
	if err == nil && o.cache {
		err = benchCache(out, o)
	}
	return missed, err
}

func benchStarts(out io.Writer, o options) (missed int, err error) {
	for i, cgroups := range o.cgroups {
		load, _ := os.ReadFile("/proc/loadavg")
		res, err := measure(o, cgroups)
		// Most machines have only v2.
		if errors.Is(err, simhost.ErrUnavailable) && i < len(o.cgroups)-1 {
			fmt.Fprintf(out, "\n== cgroup %s: not measured: %v\n", cgroups, err)
			continue
		}
		if err != nil {
			return 0, err
		}
		fmt.Fprintf(out, "\n== cgroup %s; load before it %.4s\n", cgroups, load)
		res.printTimes(out, o.workloads)
		res.printSteps(out)
		missed += res.printTargets(out)
	}
	return missed, nil
}
