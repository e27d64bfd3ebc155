package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/gpuhook/gpuhook/tests/simhost"
)

// peakFile is where GNU time writes a program's peak resident size. A process
// inherits that figure from its parent and keeps it across exec. The parent is
// therefore GNU time, which is small, and a wrapper execs true(1), not the runtime.
const peakFile = "/tmp/peak"

func underTime(args ...string) []string {
	return append([]string{"/usr/bin/time", "--format=%M", "--output=" + peakFile}, args...)
}

// peakMemory returns the most bytes that an entry point's program holds during one start.
func (r *rig) peakMemory(w *workload, e entryPoint) (_ int, err error) {
	b, err := r.newBundle(w, bare)
	if err != nil {
		return 0, err
	}
	defer func() { err = cmp.Or(err, r.remove(b)) }()
	if e.isHook() {
		err = r.runHookUnderTime(w, b)
	} else {
		err = r.runWrapperUnderTime(w, e, b)
	}
	if err != nil {
		return 0, fmt.Errorf("memory of %s, %s: %w", w.name, e, err)
	}
	text, err := r.ReadFile(peakFile)
	if err != nil {
		return 0, err
	}
	kib, err := strconv.Atoi(strings.TrimSpace(text))
	return kib << 10, err
}

func (r *rig) runHookUnderTime(w *workload, b *simhost.Bundle) error {
	args := underTime(simhost.BinDir+"/gpuhook-prestart", "createRuntime")
	b.Spec.Hooks = &specs.Hooks{CreateRuntime: []specs.Hook{{Path: args[0], Args: args, Env: []string{"LC_ALL=C"}}}}
	result, err := b.Run(simhost.Via{Runtime: r.runtime})
	if err == nil && result.Stdout != w.expected(hook) {
		return errors.New(result.String())
	}
	return err
}

func (r *rig) runWrapperUnderTime(w *workload, e entryPoint, b *simhost.Bundle) error {
	config, err := r.editOnly(b, underTime(r.program(e))...)
	if err == nil && strings.Contains(config, "/dev/nvidiactl") == w.noRequest {
		return fmt.Errorf("the wrapper left this spec: %s", config)
	}
	return err
}

// A step is a part of one program's work, with its time in each start.
type step struct {
	program, name string
	took          []time.Duration
}

var (
	stepsLine = regexp.MustCompile(`msg="steps: ([^"]+)".* program=(\w+)`)
	stepField = regexp.MustCompile(`([^=\s][^=]*)=(\S+)`)
)

// steps reads the debug log of some warm starts, which are not among the timed ones.
func (r *rig) steps(e entryPoint, rounds int) (steps []step, err error) {
	const log = "/tmp/gpuhook.log"
	if err := r.WriteConfig("[log]\nlevel = 'debug'\nfile = '" + log + "'\n"); err != nil {
		return nil, err
	}
	defer func() {
		err = cmp.Or(err, r.Do(func() error { return errors.Join(os.Remove(log), os.RemoveAll("/etc/gpuhook")) }))
	}()
	for range rounds {
		if _, err := r.start(warm, e); err != nil {
			return nil, err
		}
	}
	text, err := r.ReadFile(log)
	if err != nil {
		return nil, err
	}
	return parseSteps(text)
}

// parseSteps returns the steps that a debug log names, in the order in which
// they first appear. It knows no names, as they differ between builds.
func parseSteps(log string) (steps []step, err error) {
	for _, line := range stepsLine.FindAllStringSubmatch(log, -1) {
		program := line[2]
		inLine := map[int]time.Duration{}
		for _, field := range stepField.FindAllStringSubmatch(line[1], -1) {
			took, err := time.ParseDuration(field[2])
			if err != nil {
				return nil, fmt.Errorf("read %q: %w", line[0], err)
			}
			at := findStep(steps, program, field[1])
			if at < 0 {
				at, steps = len(steps), append(steps, step{program: program, name: field[1]})
			}
			inLine[at] += took
		}
		for at, took := range inLine {
			steps[at].took = append(steps[at].took, took)
		}
	}
	return steps, nil
}

// findStep returns the index of a program's step, or -1.
func findStep(steps []step, program, name string) int {
	return slices.IndexFunc(steps, func(s step) bool { return s.program == program && s.name == name })
}
