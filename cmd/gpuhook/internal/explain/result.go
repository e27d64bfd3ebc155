package explain

import (
	"fmt"
	"slices"

	"github.com/gpuhook/gpuhook/cmd/gpuhook/internal/page"
	"github.com/gpuhook/gpuhook/hook"
	"github.com/gpuhook/gpuhook/nvml"
	"github.com/gpuhook/gpuhook/spec"
)

// Result is the JSON that docs/troubleshooting.md describes. It has types of its
// own, so that a change to the planner's cannot change it unnoticed.
type Result struct {
	Version  int          `json:"version"`
	Subject  Subject      `json:"subject"`
	Refused  bool         `json:"refused"`
	Problems []problem    `json:"problems"`
	Request  spec.Request `json:"request"`

	DriverVersion string            `json:"driverVersion,omitempty"`
	CUDAVersion   string            `json:"cudaVersion,omitempty"`
	DriverDir     string            `json:"driverDir,omitempty"`
	GPUs          []device          `json:"gpus"`
	Loader        []resolvedLibrary `json:"loader"`
	Nodes         []node            `json:"nodes"`
	Files         []file            `json:"files"`
	Links         []link            `json:"links"`
	Rewritten     []string          `json:"rewritten"`
	Caches        []cache           `json:"caches"`
	Env           []string          `json:"env"`
	Skipped       []hook.Note       `json:"skipped"`

	// Operations is empty for a running container, whose start is over.
	Operations []hook.Operation `json:"operations"`
}

// Subject is what was explained.
type Subject struct {
	Kind       string     `json:"kind"`
	Path       string     `json:"path,omitempty"`
	EntryPoint EntryPoint `json:"door,omitempty"`
	ID         string     `json:"id,omitempty"`
	PID        int        `json:"pid,omitempty"`
}

type problem struct {
	Level   page.Level `json:"level"`
	Code    string     `json:"code"`
	Message string     `json:"message"`
	AtStart bool       `json:"atStart,omitempty"`
}

type device struct {
	Index int      `json:"index"`
	Minor int      `json:"minor"`
	UUID  string   `json:"uuid"`
	Name  string   `json:"name"`
	MIG   []string `json:"mig,omitempty"`
}

type resolvedLibrary struct {
	Name    string `json:"name"`
	Path    string `json:"path,omitempty"`
	File    string `json:"file,omitempty"`
	Source  string `json:"source,omitempty"`
	Via     string `json:"via,omitempty"`
	Problem string `json:"problem,omitempty"`
}

type node struct {
	Path     string `json:"path"`
	Major    uint32 `json:"major"`
	Minor    uint32 `json:"minor"`
	Reason   string `json:"reason"`
	Admitted *bool  `json:"admitted,omitempty"`
}

type file struct {
	Kind   string `json:"kind"`
	Path   string `json:"path"`
	Source string `json:"source,omitempty"`
	Reason string `json:"reason"`
}

type link struct {
	Path   string `json:"path"`
	Target string `json:"target"`
	Reason string `json:"reason"`
}

type cache struct {
	Path   string `json:"path"`
	Action string `json:"action"`
	Source string `json:"source,omitempty"`
	Reason string `json:"reason"`
}

// Failed reports whether the start would be refused, or the container cannot use its GPUs.
func (r *Result) Failed() bool { return r.count(page.Error) > 0 }

func (r *Result) count(level page.Level) (n int) {
	for _, p := range r.Problems {
		if p.Level == level {
			n++
		}
	}
	return n
}

// convert never returns nil, which JSON would spell as null.
func convert[From, To any](list []From, f func(From) To) []To {
	out := make([]To, len(list))
	for i, item := range list {
		out[i] = f(item)
	}
	return out
}

func newResult(subject Subject, d *hook.Diagnosis, refusal *hook.Refusal) *Result {
	r := &Result{
		Version: 1, Subject: subject, Refused: refusal != nil, Problems: []problem{}, Request: d.Request,
		DriverVersion: d.DriverVersion, CUDAVersion: d.CUDAVersion, DriverDir: d.DriverDir,
		Env: append([]string{}, d.Env...), Skipped: append([]hook.Note{}, d.Skipped...),
		Files:      convert(d.Files, func(f hook.File) file { return file{f.Kind, f.Path, f.Source, f.Reason} }),
		Links:      convert(d.Links, func(l hook.Link) link { return link{l.Path, l.Target, l.Reason} }),
		Rewritten:  append([]string{}, d.Rewritten...),
		Caches:     convert(d.Caches, func(c hook.Cache) cache { return cache{c.Path, c.Action, c.Source, c.Reason} }),
		Operations: append([]hook.Operation{}, d.Operations...),
	}
	add := func(level page.Level, atStart bool, notes ...hook.Note) {
		for _, n := range notes {
			r.Problems = append(r.Problems, problem{level, n.Code, n.Message, atStart})
		}
	}
	if refusal != nil {
		add(page.Error, false, hook.Note{Code: fmt.Sprint("refused-", refusal.Cause), Message: refusal.Error()})
	}
	add(page.Error, false, d.Faults...)
	add(page.Warning, false, d.Warnings...)
	add(page.Warning, true, d.StartWarnings...)
	add(page.Note, false, d.Hints...)

	r.GPUs = convert(d.GPUs, func(gpu nvml.GPU) device {
		return device{gpu.Index, gpu.Minor, gpu.UUID, gpu.Name, convert(gpu.MIG, func(mig nvml.MIGDevice) string { return mig.UUID })}
	})
	r.Nodes = convert(d.Nodes, func(n hook.Node) node {
		out := node{Path: n.Path, Major: n.Major, Minor: n.Minor, Reason: n.Reason}
		if admitted, checked := d.Admitted[n.Path]; checked {
			out.Admitted = &admitted
		}
		return out
	})
	r.Loader = convert(d.Picks, func(p hook.Pick) resolvedLibrary {
		out := resolvedLibrary{Name: p.Name, Path: p.Path, File: p.File, Via: p.Via, Problem: p.Problem}
		if i := slices.IndexFunc(d.Files, func(f hook.File) bool { return f.Path == p.File }); i >= 0 {
			out.Source = d.Files[i].Source
		}
		return out
	})
	return r
}
