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
	if e == hook {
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

var stepsLine = regexp.MustCompile(`msg="steps: ([^"]+)".* program=(\w+)`)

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
	for _, line := range stepsLine.FindAllStringSubmatch(text, -1) {
		for field := range strings.FieldsSeq(line[1]) {
			name, value, _ := strings.Cut(field, "=")
			took, err := time.ParseDuration(value)
			if err != nil {
				return nil, fmt.Errorf("read %q: %w", line[0], err)
			}
			at := slices.IndexFunc(steps, func(s step) bool { return s.program == line[2] && s.name == name })
			if at < 0 {
				at, steps = len(steps), append(steps, step{program: line[2], name: name})
			}
			steps[at].took = append(steps[at].took, took)
		}
	}
	if len(steps) == 0 {
		return nil, fmt.Errorf("no steps in the debug log:\n%s", text)
	}
	return steps, nil
}
