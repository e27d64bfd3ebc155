// Command bench measures what gpuhook adds to a container's start on the
// simulated host, and fails if that misses a target. It can measure another build
// of gpuhook and NVIDIA's toolkit in the same run.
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
	// against is the directory of the other build's programs.
	against string
	// warmOnly measures nothing but the warm start of both builds.
	warmOnly bool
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
	o, err := parseFlags(flag.CommandLine, os.Args[1:])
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

// warmOnlyRounds is as many rounds as let -warm finish well within a minute.
const warmOnlyRounds = 80

func parseFlags(flags *flag.FlagSet, args []string) (o options, err error) {
	flags.StringVar(&o.against, "against", "", "a `directory` with the programs of another build to compare with; make sets it from AGAINST")
	flags.BoolVar(&o.warmOnly, "warm", false, fmt.Sprintf("only compare a warm start with the other build's; the defaults become -rounds %d -cgroups v2", warmOnlyRounds))
	flags.StringVar(&o.peer, "peer", "", "a `directory` with the toolkit's "+strings.Join(peerPrograms, ", "))
	flags.IntVar(&o.rounds, "rounds", 40, "how many times each start is timed")
	runtime := flags.String("runtime", string(simhost.Runc), "runc, runc-1.4 or crun")
	cgroups := flags.String("cgroups", "v1,v2", "the cgroup versions")
	only := flags.String("only", "", "a `pattern` for the rows to measure, such as 'GPUs|shared cache'")
	if err := flags.Parse(args); err != nil {
		return o, err
	}
	if o.warmOnly {
		given := map[string]bool{}
		flags.Visit(func(f *flag.Flag) { given[f.Name] = true })
		if o.against == "" {
			return o, errors.New("-warm needs another build to compare with; set AGAINST, or -against")
		}
		if given["only"] {
			return o, errors.New("-warm measures one row, so it cannot be combined with -only")
		}
		if !given["rounds"] {
			o.rounds = warmOnlyRounds
		}
		if !given["cgroups"] {
			*cgroups = simhost.V2.String()
		}
		o.peer, *only = "", "^"+regexp.QuoteMeta(warm.name)+"$"
	}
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
	if o.rounds < 1 || len(o.cgroups) == 0 || len(o.workloads) == 0 && !o.cache || flags.NArg() > 0 {
		return o, errors.New("these flags leave nothing to measure; see -help")
	}
	return o, nil
}

// bench returns the number of missed targets.
func bench(out io.Writer, o options) (missed int, err error) {
	fmt.Fprintf(out, "%s on %d CPUs, %d rounds. NVML is simulated and answers at once.\n", o.runtime, runtime.NumCPU(), o.rounds)
	if o.against == "" {
		fmt.Fprintln(out, "The target that compares with another build needs AGAINST=revision or AGAINST=directory.")
	} else {
		fmt.Fprintf(out, "The other build is %s.\n", o.against)
	}
	if o.peer == "" && !o.warmOnly {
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
		missed += res.print(out, o)
	}
	return missed, nil
}
