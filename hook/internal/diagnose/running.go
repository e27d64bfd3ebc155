package diagnose

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/hook/internal/plan"
	"github.com/gpuhook/gpuhook/hook/internal/plan/caches"
	"github.com/gpuhook/gpuhook/hook/internal/plan/layout"
	"github.com/gpuhook/gpuhook/spec"
)

// Running is a running container. The Input has the bundle that it started from and
// today's settings, and its image is the container's live root.
type Running struct {
	plan.Input
	// Live describes its process as it is now.
	Live *spec.Bundle
	// Unread is why its request could not be read. The settings may have changed since the start.
	Unread   error
	Prepared bool
	// Restart plans a start with the same GPUs on the host as it is now, for any image.
	Restart func(grant []string) (*model.Plan, error)
	// Admits asks the container's device cgroup.
	Admits func(model.Device) (bool, error)
}

// Examine says what the container got, by its report, and whether that still works.
func (c Running) Examine() *Findings {
	f := &Findings{Plan: model.Plan{Request: c.Request}}
	tree := layout.New(c.Live, c.Image, c.IDs, c.Facts.Arch)
	shm := plan.ShmSize(c.Live, spec.Edits{}, 0)
	switch {
	case c.Prepared:
		c.examinePrepared(f, tree, shm)
		c.checkNodes(f, tree)
	case !c.Request.Empty():
		asked := "it asks for headers or caches"
		if c.Request.Driver {
			asked = plan.Asked(c.Request)
		}
		f.fault("not-prepared", "gpuhook did not run when it started, although %s; "+
			"start it with --runtime gpuhook, --gpus or a CDI device, and check the engine with `gpuhook doctor`", asked)
	case c.Unread == nil:
		f.Plan.Notes = plan.RequestNotes(c.Input)
		f.hintAtNoRequest(c.Input)
	}
	if c.Unread != nil {
		f.warnRestart(c.Unread)
	}
	f.examine(tree, nil, shm)
	f.Plan.Warnings = slices.DeleteFunc(f.Plan.Warnings, func(n model.Note) bool { return slices.Contains(f.StartWarnings, n) })
	return f
}

func (f *Findings) warnRestart(why error) {
	f.Plan.Warn("restart-refused", "it would be refused if it started now: %v", why)
}

// readReport takes no file of the image's for the report. A container that an earlier release started has no details.
func readReport(tree *layout.Layout) (report model.Report, details *model.Details, err error) {
	const limit = 1 << 20
	read := func(file string, into any) error {
		data, err := tree.Image.ReadFile(file, limit)
		if err == nil {
			err = json.Unmarshal(data, into)
		}
		return err
	}
	for _, dir := range model.OurDirs {
		file := dir + "/" + model.ReportName
		if info := tree.Stat(file); !info.Exists || info.Place != model.Scratch {
			continue
		}
		switch err := read(file, &report); {
		case err != nil:
			return report, nil, fmt.Errorf("%s: %w", file, err)
		case report.Version != model.ReportVersion:
			return report, nil, fmt.Errorf("%s has version %d, not %d", file, report.Version, model.ReportVersion)
		case report.DriverDir != "" && !slices.Contains(model.OurDirs[:], report.DriverDir):
			return report, nil, fmt.Errorf("%s names a folder that is not gpuhook's", file)
		case read(dir+"/"+model.DetailsName, &details) != nil:
			details = nil
		}
		return report, details, nil
	}
	return report, nil, fmt.Errorf("%s/%s is missing", model.DevDir, model.ReportName)
}

func (c Running) examinePrepared(f *Findings, tree *layout.Layout, shm int64) {
	p := &f.Plan
	report, details, err := readReport(tree)
	if err != nil {
		p.Warn("report", "what it got at its start is not known: %v", err)
		return
	}
	f.StartWarnings = report.Warnings
	p.GPUs, p.DriverVersion, p.DriverDir, tree.DriverDir = report.Granted(), report.DriverVersion, report.DriverDir, report.DriverDir
	if details != nil {
		p.CUDAVersion, p.Nodes, p.Skipped = details.CUDAVersion, details.Nodes, details.Skipped
		// The container may have removed what lies in its own files.
		f.Summary.Files = slices.DeleteFunc(details.Files, func(file model.File) bool { return !tree.Exists(file.Path) })
		f.Summary.Links = slices.DeleteFunc(details.Links, func(l model.Link) bool { return tree.Image.Readlink(l.Path) != l.Target })
	} else {
		f.Hint("unseen", "an earlier release of gpuhook started it, and that report does not list its files and links")
	}
	if report.DriverDir != "" {
		c.compareWithHost(f, details == nil)
	} else if !c.Request.Driver {
		f.hintAtNoRequest(c.Input)
	}

	// Its entrypoint may have changed the variables and the user since the start.
	plan.CheckCUDAVisibleDevices(&p.Notes, c.Live, p.GPUs)
	plan.CheckShm(&p.Notes, len(p.GPUs), shm)
	if p.Request.Cache {
		// The tree has no ReportDir, so nothing can be mounted, and each directory that would need that gets a warning.
		var notes model.Notes
		f.Summary.Caches = caches.New(layout.New(c.Live, c.Image, c.IDs, c.Facts.Arch), &notes, spec.Request{Cache: true, CacheAll: p.Request.CacheAll}, c.Facts).Plan()
		p.Append(model.Notes{Warnings: notes.Warnings})
	}
}

// compareWithHost finds out whether the host's driver has changed under the container.
// If the report has no details, the nodes are those that a start would get now.
func (c Running) compareWithHost(f *Findings, noDetails bool) {
	p := &f.Plan
	now, refusal := c.Restart(plan.GrantIDs(p.GPUs))
	if !p.Request.Driver && now.Request.Driver {
		p.Request = now.Request
		p.Request.Origins["devices"] = "its report"
	}
	switch {
	case now.GivesDriver() && now.DriverVersion != p.DriverVersion:
		f.fault("driver-changed", "it has the libraries of driver %.40s, but the host now runs %s (\"Driver/library version mismatch\"); restart the container",
			p.DriverVersion, now.DriverVersion)
		p.CUDAVersion, now.CUDAVersion = "", ""
	case refusal != nil:
		f.warnRestart(refusal)
	}
	if now.GivesDriver() {
		if noDetails {
			p.Nodes, p.CUDAVersion = now.Nodes, now.CUDAVersion
		}
		return
	}
	// Without the host's driver, only the GPUs' own nodes are sure to have kept their numbers.
	const gpuMajor = 195
	p.Nodes = nil
	for _, gpu := range p.GPUs {
		if gpu.Minor >= 0 {
			p.Nodes = append(p.Nodes, model.Node{Path: "/dev/nvidia" + strconv.Itoa(gpu.Minor), Major: gpuMajor, Minor: uint32(gpu.Minor), Reason: fmt.Sprintf("GPU %d", gpu.Index)})
		}
	}
}

// checkNodes finds the granted nodes that the container can no longer open.
func (c Running) checkNodes(f *Findings, tree *layout.Layout) {
	f.Admitted = map[string]bool{}
	var denied []string
	var unseen error
	for _, n := range f.Plan.Nodes {
		if info := tree.Stat(n.Path); !info.Exists || info.Type != model.TypeCharDevice {
			f.fault("node-missing", "%s is not in the container; restart the container", n.Path)
		}
		admitted, err := c.Admits(n.Device())
		if err != nil {
			unseen = err
			continue
		}
		if f.Admitted[n.Path] = admitted; !admitted {
			denied = append(denied, n.Path)
		}
	}
	if unseen != nil {
		f.Hint("unseen", "its device cgroup could not be checked, which needs root: %v", unseen)
	}
	if len(denied) > 0 {
		f.fault("cgroup-denied", "its device cgroup denies %s (\"Failed to initialize NVML: Unknown Error\"), as after `systemctl daemon-reload` "+
			"or an update of its limits; restart the container, with the runtime gpuhook or a CDI device so that the rules are in its spec", strings.Join(denied, ", "))
	}
}
