// Package doctor checks that a host can give containers a GPU, and names the
// command that fixes each thing that is wrong. It changes nothing.
package doctor

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/gpuhook/gpuhook/cmd/gpuhook/internal/page"
	"github.com/gpuhook/gpuhook/hook"
)

// Result is the JSON that docs/diagnosis.md describes.
type Result struct {
	Version  int       `json:"version"`
	Findings []finding `json:"findings"`
	// Unseen is what could not be checked. It has neither Level nor Fix.
	Unseen []finding `json:"unseen"`
}

type finding struct {
	Level   page.Level `json:"level,omitempty"`
	Check   string     `json:"check"`
	Message string     `json:"message"`
	Fix     string     `json:"fix,omitempty"`
}

// A visit is one group of checks. Groups run side by side, and what one has
// found counts even if it never ends.
type visit struct {
	check string
	run   func(*visit, context.Context)
	// stuck is the command to try if it does not end.
	stuck string

	// host has the settings that could be read, and settingsError why not all.
	host          *hook.Host
	settingsError error

	mu       sync.Mutex
	findings []finding
	done     bool
}

func (v *visit) add(level page.Level, check, fix, format string, args ...any) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.findings = append(v.findings, finding{level, check, fmt.Sprintf(format, args...), fix})
}

func (v *visit) ok(check, format string, args ...any)     { v.add(page.OK, check, "", format, args...) }
func (v *visit) unseen(check, format string, args ...any) { v.add("", check, "", format, args...) }

func (v *visit) warn(check, fix, format string, args ...any) {
	v.add(page.Warning, check, fix, format, args...)
}

func (v *visit) fail(check, fix, format string, args ...any) {
	v.add(page.Error, check, fix, format, args...)
}

const kernelLog = "sudo dmesg | grep -i nvrm"

func visits() []*visit {
	return []*visit{
		{check: "settings", run: (*visit).checkSettings, stuck: "ls -l /etc/gpuhook"},
		{check: "driver", run: (*visit).checkDriver, stuck: kernelLog},
		{check: "nvtx", run: (*visit).checkHost, stuck: "ls -l /usr/local/cuda/include/nvtx3"},
		{check: "docker", run: (*visit).checkDocker, stuck: "systemctl status docker"},
		{check: "containerd", run: (*visit).checkContainerd, stuck: "systemctl status containerd"},
		{check: "podman", run: (*visit).checkHookEngines, stuck: "ls -l /etc/containers"},
		{check: "cdi", run: (*visit).checkCDI, stuck: kernelLog},
		{check: "toolkit", run: (*visit).checkToolkit, stuck: "echo $PATH"},
	}
}

// Run makes every check, and returns within timeout.
func Run(ctx context.Context, timeout time.Duration) *Result {
	deadline := time.After(timeout)
	// NVML and the daemons get less, which leaves time to say which of them hangs.
	patience := max(timeout/2, timeout-3*time.Second)
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	load := sync.OnceValues(func() (*hook.Host, error) {
		host := hook.Load(hook.Options{})
		err := host.SettingsError
		host.SettingsError = nil // Broken settings are one finding, and hide no other.
		host.Settings.NVML.Timeout.Duration = min(host.Settings.NVML.Timeout.Duration, patience)
		return host, err
	})

	all := visits()
	var group sync.WaitGroup
	for _, v := range all {
		group.Go(func() {
			v.host, v.settingsError = load()
			v.run(v, ctx)
			v.mu.Lock()
			defer v.mu.Unlock()
			v.done = true
		})
	}
	finished := make(chan struct{})
	go func() {
		group.Wait()
		close(finished)
	}()
	select {
	case <-finished:
	case <-deadline:
	}

	r := &Result{Version: 1, Findings: []finding{}, Unseen: []finding{}}
	for _, v := range all {
		r.collect(v, timeout)
	}
	order := []page.Level{page.Error, page.Warning, page.OK}
	slices.SortStableFunc(r.Findings, func(a, b finding) int { return cmp.Compare(slices.Index(order, a.Level), slices.Index(order, b.Level)) })
	return r
}

func (r *Result) collect(v *visit, timeout time.Duration) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, f := range v.findings {
		if f.Level == "" {
			r.Unseen = append(r.Unseen, f)
		} else {
			r.Findings = append(r.Findings, f)
		}
	}
	if !v.done {
		r.Findings = append(r.Findings, finding{page.Error, v.check, fmt.Sprintf("this check did not end within %v; --timeout gives it longer", timeout), v.stuck})
	}
}

// Failed reports whether any finding is an error.
func (r *Result) Failed() bool {
	return slices.ContainsFunc(r.Findings, func(f finding) bool { return f.Level == page.Error })
}

// WriteText writes the result for a person, problems first.
func (r *Result) WriteText(w io.Writer) error {
	var problems, passed, unseen []page.Row
	counts := map[page.Level]int{}
	for _, f := range r.Findings {
		row := page.Row{Level: f.Level, Cells: []string{string(f.Level), f.Check, f.Message}, Command: f.Fix}
		if counts[f.Level]++; f.Level == page.OK {
			passed = append(passed, row)
		} else {
			problems = append(problems, row)
		}
	}
	for _, f := range r.Unseen {
		unseen = append(unseen, page.Row{Cells: []string{f.Check, f.Message}})
	}
	p := page.New(w)
	if len(problems) == 0 {
		p.Heading("No problem found")
	} else {
		p.Heading("%s, %s", page.Count(counts[page.Error], "error"), page.Count(counts[page.Warning], "warning"))
		p.Table(problems)
	}
	p.Section("Not checked", unseen)
	p.Section("Passed", passed)
	return p.Flush()
}
