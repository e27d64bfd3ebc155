package explain

import (
	"cmp"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/gpuhook/gpuhook/cmd/gpuhook/internal/page"
	"github.com/gpuhook/gpuhook/hook"
	"github.com/gpuhook/gpuhook/spec"
)

func row(cells ...string) page.Row { return page.Row{Cells: cells} }

// WriteText writes the result for a person, problems first.
func (r *Result) WriteText(w io.Writer) error {
	p := page.New(w)
	p.Heading("%s: %s", r.Subject.title(), r.verdict())
	p.Table(convert(r.Problems, func(n problem) page.Row {
		if n.AtStart {
			n.Message = "at its start: " + n.Message
		}
		return page.Row{Level: n.Level, Cells: []string{string(n.Level), spec.Printable(n.Message) + " [" + n.Code + "]"}}
	}))
	p.Section("Request", r.requestRows())
	p.Section("GPUs"+r.versions(), r.gpuRows())
	p.Section("What the loader opens", r.loaderRows())
	p.Section("Device nodes", r.nodeRows())
	r.writeFiles(p)
	p.Section("Links", r.linkRows())
	p.Section("Loader files that a start writes", convert(r.Rewritten, func(file string) page.Row { return row(file) }))
	p.Section("Cache directories", convert(r.Caches, func(c cache) page.Row { return row(c.Path, c.Action, c.Reason) }))
	p.Section("Variables that the shim adds", convert(r.Env, func(v string) page.Row { return row(v) }))
	p.Section("Skipped", convert(r.Skipped, func(n hook.Note) page.Row { return row(n.Code, spec.Printable(n.Message)) }))
	p.Section("Operations", operationRows(r.Operations, 0))
	return p.Flush()
}

func (s Subject) title() string {
	via := map[EntryPoint]string{Shim: "through the shim", Hook: "with the hook alone"}[s.EntryPoint]
	switch {
	case s.Kind == "bundle":
		return fmt.Sprintf("Bundle %s, %s", s.Path, via)
	case s.Kind == "rootfs":
		return fmt.Sprintf("Rootfs %s, %s", s.Path, via)
	case s.ID == "":
		return fmt.Sprintf("Container of process %d", s.PID)
	}
	return fmt.Sprintf("Container %.12s, process %d", s.ID, s.PID)
}

func (r *Result) verdict() string {
	verb, what := "gets ", page.Count(len(r.GPUs), "GPU")
	if r.Subject.PID != 0 {
		verb = "was given "
	}
	switch {
	case r.Refused:
		return "the start would be refused"
	case len(r.GPUs) > 0:
	case r.DriverDir != "":
		what = "the driver and no GPU"
	case r.Request.Empty():
		what = "nothing"
	default:
		what = "no GPU"
	}
	var counts []string
	for _, level := range []page.Level{page.Error, page.Warning} {
		if n := r.count(level); n > 0 {
			counts = append(counts, page.Count(n, string(level)))
		}
	}
	if len(counts) > 0 {
		what += "; " + strings.Join(counts, ", ")
	}
	return verb + what
}

func (r *Result) requestRows() (rows []page.Row) {
	q := r.Request
	if q.Empty() {
		return nil
	}
	add := func(part, value, origin string) {
		if origin != "default" {
			origin = "from " + origin
		}
		rows = append(rows, row(part, value, origin))
	}
	state := map[bool]string{true: "on", false: "off"}
	if q.Driver {
		add("devices", cmp.Or(strings.Join(q.Devices, ","), "none"), q.Origins["devices"])
		add("capabilities", strings.Join(q.Capabilities, ","), q.Origins["capabilities"])
	}
	for _, requirement := range q.Requirements {
		// A CUDA image's has some fifty alternatives, which the JSON lists.
		first, rest, more := strings.Cut(requirement.Expression, " ")
		if more {
			first += " or " + page.Count(len(strings.Fields(rest)), "other")
		}
		add("requires", first, requirement.Variable)
	}
	if len(q.IMEXChannels) > 0 {
		add("IMEX channels", strings.Trim(fmt.Sprint(q.IMEXChannels), "[]"), "NVIDIA_IMEX_CHANNELS or its mounts")
	}
	for _, extra := range []struct {
		on             bool
		part, variable string
	}{
		{q.MIGConfig, "MIG config", "NVIDIA_MIG_CONFIG_DEVICES"},
		{q.MIGMonitor, "MIG monitor", "NVIDIA_MIG_MONITOR_DEVICES"},
		{q.NVSwitch, "NVSwitch", "NVIDIA_NVSWITCH"},
		{q.GDS, "GDS", "NVIDIA_GDS"},
		{q.GDRCopy, "GDRCopy", "NVIDIA_GDRCOPY"},
		{q.MOFED, "MOFED", "NVIDIA_MOFED"},
		{q.Optional, "optional", q.Origins["optional"]},
	} {
		if extra.on {
			add(extra.part, "on", extra.variable)
		}
	}
	add("NVTX headers", state[q.NVTX], q.Origins["nvtx"])
	if q.SharedCache != "" {
		state[true] = "shared:" + q.SharedCache
	} else if !q.CacheAll {
		state[true] = "needed"
	}
	add("caches", state[q.Cache], q.Origins["cache"])
	return rows
}

func (r *Result) versions() string {
	switch {
	case r.DriverVersion == "":
		return ""
	case r.CUDAVersion == "":
		return fmt.Sprintf(" (driver %s)", r.DriverVersion)
	}
	return fmt.Sprintf(" (driver %s, CUDA %s)", r.DriverVersion, r.CUDAVersion)
}

func (r *Result) gpuRows() (rows []page.Row) {
	for _, gpu := range r.GPUs {
		minor := "-"
		if gpu.Minor >= 0 {
			minor = fmt.Sprint(gpu.Minor)
		}
		rows = append(rows, row(fmt.Sprint(gpu.Index), minor, gpu.UUID, gpu.Name))
		for _, uuid := range gpu.MIG {
			rows = append(rows, row("", "", uuid, "MIG device"))
		}
	}
	if rows == nil {
		return nil
	}
	return slices.Insert(rows, 0, row("INDEX", "MINOR", "UUID", "NAME"))
}

func (r *Result) loaderRows() (rows []page.Row) {
	for _, p := range r.Loader {
		if p.Path == "" {
			rows = append(rows, row(p.Name, `not found ("cannot open shared object file")`))
			continue
		}
		first := row(p.Name, p.Path+", by "+p.Via)
		var what string
		switch {
		case p.Problem != "":
			first.Level, what = page.Warning, p.Problem
		case p.Source != "":
			what = "the host's " + p.Source
		case r.inDriverDir(p.File):
			what = "the host's, as of the container's start"
		case slices.ContainsFunc(r.Links, func(l link) bool { return r.inDriverDir(l.Path) && path.Base(l.Target) == path.Base(p.File) }):
			what = "the image's compat copy, which fits this driver and GPU"
		default:
			what = "a file that gpuhook does not provide"
		}
		rows = append(rows, first)
		if p.File != p.Path && p.Source == "" {
			rows = append(rows, row("", "-> "+p.File))
		}
		rows = append(rows, row("", what))
	}
	return rows
}

func (r *Result) inDriverDir(file string) bool {
	return r.DriverDir != "" && strings.HasPrefix(file, r.DriverDir+"/")
}

func (r *Result) nodeRows() []page.Row {
	return convert(r.Nodes, func(n node) page.Row {
		out := row(n.Path, fmt.Sprintf("%d:%d", n.Major, n.Minor), n.Reason)
		if n.Admitted != nil && *n.Admitted {
			out.Cells[2] += "; its cgroup admits it"
		} else if n.Admitted != nil {
			out.Level, out.Cells[2] = page.Error, n.Reason+"; its cgroup DENIES it"
		}
		return out
	})
}

// writeFiles gives each kind a section, which for the many libraries and
// programs names their directory only once.
func (r *Result) writeFiles(p *page.Page) {
	var titles []string
	sections := map[string][]page.Row{}
	for _, kind := range []string{"library", "program", "headers", ""} {
		for _, f := range r.Files {
			title, name, reason := "Other files", f.Path, f.Reason
			switch f.Kind {
			case "library":
				title, name = "Libraries in "+path.Dir(f.Path), path.Base(f.Path)
			case "program":
				title, name = "Programs in "+path.Dir(f.Path), path.Base(f.Path)
			case "headers":
				if title = "NVTX headers"; f.Source != "" {
					reason += ", at " + f.Source
				}
			default:
				f.Kind = ""
			}
			if f.Kind != kind {
				continue
			}
			if sections[title] == nil {
				titles = append(titles, title)
			}
			sections[title] = append(sections[title], row(name, reason))
		}
	}
	for _, title := range titles {
		p.Section(title, sections[title])
	}
}

// linkRows leaves out the further names of a library in our own directory, and has
// one row for the directory under /usr/local that has a link to each of our files.
func (r *Result) linkRows() (rows []page.Row) {
	summed := map[string]bool{}
	for _, l := range r.Links {
		dir, mirrors := strings.CutSuffix(l.Path, strings.TrimPrefix(l.Target, r.DriverDir))
		switch {
		case !path.IsAbs(l.Target):
		case !mirrors || !r.inDriverDir(l.Target) || path.Dir(dir) != "/usr/local":
			rows = append(rows, row(l.Path, l.Reason))
		case !summed[dir]:
			summed[dir] = true
			rows = append(rows, row(dir+"/...", l.Reason))
		}
	}
	return rows
}

// operationRows lists operations in the order in which they run. Indented below each are
// those that run in its place if it fails: the first after "else", the others after "and".
func operationRows(operations []hook.Operation, depth int) (rows []page.Row) {
	for i, op := range operations {
		action, need := op.Action, "optional"
		switch {
		case depth == 0:
		case i == 0:
			action = "else " + action
		default:
			action = "and " + action
		}
		if op.Required {
			need = "required"
		}
		var object []string
		if op.OnHost {
			object = append(object, "on the host:")
		}
		if op.Path != "" {
			object = append(object, op.Path)
		}
		// A warn operation does nothing but give its warning.
		if op.Action == "warn" {
			object = append(object, "["+op.Warning+"]")
		} else if op.Detail != "" {
			object = append(object, "("+op.Detail+")")
		}
		rights := cmp.Or(op.Access, strings.TrimSpace(op.Owner+" "+op.Mode))
		rows = append(rows, row(strings.Repeat("  ", depth)+action, need, rights, strings.Join(object, " ")))
		rows = append(rows, operationRows(op.Otherwise, depth+1)...)
	}
	return rows
}
