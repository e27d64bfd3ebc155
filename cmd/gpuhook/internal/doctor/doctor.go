// Package doctor checks that a host can give containers a GPU, and names the
// command that fixes each thing that is wrong. It reads the host's files and
// asks NVML and the engines' daemons. It changes nothing.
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
	"github.com/gpuhook/gpuhook/internal/timed"
)

// Result is the JSON that docs/troubleshooting.md describes.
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

// A checker runs one group of checks. The groups run concurrently, and the
// findings that a group has made are reported even if it never ends.
type checker struct {
	check string
	run   func(*checker, context.Context)
	// ifStuck is the command to try if it does not end.
	ifStuck string

	// host has the settings that could be read, and settingsError why not all.
	host          *hook.Host
	settingsError error

	mu       sync.Mutex
	findings []finding
}

func (c *checker) add(level page.Level, check, fix, format string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.findings = append(c.findings, finding{level, check, fmt.Sprintf(format, args...), fix})
}

func (c *checker) ok(check, format string, args ...any)     { c.add(page.OK, check, "", format, args...) }
func (c *checker) unseen(check, format string, args ...any) { c.add("", check, "", format, args...) }

func (c *checker) warn(check, fix, format string, args ...any) {
	c.add(page.Warning, check, fix, format, args...)
}

func (c *checker) fail(check, fix, format string, args ...any) {
	c.add(page.Error, check, fix, format, args...)
}

const kernelLog = "sudo dmesg | grep -i nvrm"

func checkers() []*checker {
	return []*checker{
		{check: "settings", run: (*checker).checkSettings, ifStuck: "ls -l /etc/gpuhook"},
		{check: "driver", run: (*checker).checkDriver, ifStuck: kernelLog},
		{check: "nvtx", run: (*checker).checkHost, ifStuck: "ls -l /usr/local/cuda/include/nvtx3"},
		{check: "docker", run: (*checker).checkDocker, ifStuck: "systemctl status docker"},
		{check: "containerd", run: (*checker).checkContainerd, ifStuck: "systemctl status containerd"},
		{check: "podman", run: (*checker).checkHookEngines, ifStuck: "ls -l /etc/containers"},
		{check: "cdi", run: (*checker).checkCDI, ifStuck: kernelLog},
		{check: "toolkit", run: (*checker).checkToolkit, ifStuck: "echo $PATH"},
	}
}

// Run makes every check, and returns within timeout.
func Run(ctx context.Context, timeout time.Duration) *Result {
	// NVML and the daemons get a shorter timeout, which leaves time to say which of them hangs.
	innerTimeout := max(timeout/2, timeout-3*time.Second)
	ctx, cancel := context.WithTimeout(ctx, innerTimeout)
	defer cancel()
	load := sync.OnceValues(func() (*hook.Host, error) {
		host := hook.Load(hook.Options{})
		err := host.SettingsError
		host.SettingsError = nil // Broken settings are one finding, and hide no other.
		host.Settings.NVML.Timeout.Duration = min(host.Settings.NVML.Timeout.Duration, innerTimeout)
		return host, err
	})

	all := checkers()
	var group sync.WaitGroup
	for _, c := range all {
		group.Go(func() {
			_, inTime := timed.Call(timeout, func() any {
				c.host, c.settingsError = load()
				c.run(c, ctx)
				return nil
			})
			if !inTime {
				c.fail(c.check, c.ifStuck, "this check did not end within %v; --timeout gives it longer", timeout)
			}
		})
	}
	group.Wait()

	r := &Result{Version: 1, Findings: []finding{}, Unseen: []finding{}}
	for _, c := range all {
		r.collect(c)
	}
	order := []page.Level{page.Error, page.Warning, page.OK}
	slices.SortStableFunc(r.Findings, func(a, b finding) int { return cmp.Compare(slices.Index(order, a.Level), slices.Index(order, b.Level)) })
	return r
}

func (r *Result) collect(c *checker) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, f := range c.findings {
		if f.Level == "" {
			r.Unseen = append(r.Unseen, f)
		} else {
			r.Findings = append(r.Findings, f)
		}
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
