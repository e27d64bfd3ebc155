package hook

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/hook/internal/devcgroup"
	"github.com/gpuhook/gpuhook/hook/internal/rootfs"
	"github.com/gpuhook/gpuhook/nvml"
	"github.com/gpuhook/gpuhook/spec"
)

const (
	maxReport = 1 << 20
	// gpuMajor is the one major of the driver's that is fixed.
	gpuMajor = 195
)

// Inspect says what a running container has, by way of any of its processes,
// and changes nothing. If b is nil, the process's own environment stands in for
// the bundle. All text in the result may be the container's.
func (h *Host) Inspect(pid int, b *spec.Bundle) (*Diagnosis, error) {
	live, ids, err := liveBundle(pid, b)
	if err != nil {
		return nil, err
	}
	root, err := rootfs.Open("/proc/"+strconv.Itoa(pid)+"/root", rootfs.Options{Mounts: live.Config.Mounts})
	if err != nil {
		return nil, err
	}
	defer root.Close()
	e := &examiner{planner: h.newDryRun(cmp.Or(b, live), false)}
	e.out.Plan, e.root, e.ids = e.Plan, root, ids

	// The settings may have changed since the start, so an error here refuses nothing.
	unread := e.readRequest(nil)
	prepared, err := Prepared(pid)
	switch {
	case err != nil:
		return nil, err
	case prepared:
		e.inspectPrepared(live)
		e.checkNodes(pid)
	case !e.Request.Empty():
		asked := "it asks for headers or caches"
		if e.Request.Driver {
			asked = e.asked()
		}
		e.fault("not-prepared", "gpuhook did not run when it started, although %s; "+
			"start it with --runtime gpuhook, --gpus or a CDI device, and check the engine with `gpuhook doctor`", asked)
	case unread == nil:
		e.hintAtNoRequest()
	}
	if unread != nil {
		e.warnRestart(unread)
	}
	e.bundle = live
	e.examine()
	e.Warnings = slices.DeleteFunc(e.Warnings, func(n Note) bool { return slices.Contains(e.out.StartWarnings, n) })
	return &e.out, nil
}

func (e *examiner) fault(code, format string, args ...any) {
	notef(&e.out.Faults, code, format, args...)
}

func (e *examiner) warnRestart(why error) {
	e.warn("restart-refused", "it would be refused if it started now: %v", why)
}

// readReport takes no file of the image's for the report.
func (e *examiner) readReport() (r reportFile, err error) {
	for _, dir := range ourFolders {
		file := dir + "/" + reportName
		if info := e.stat(file); !info.Exists || info.Place != rootfs.Scratch {
			continue
		}
		data, err := e.root.ReadFile(file, maxReport)
		if err == nil {
			err = json.Unmarshal(data, &r)
		}
		switch {
		case err != nil:
			return reportFile{}, fmt.Errorf("%s: %w", file, err)
		case r.Version != 1:
			return reportFile{}, fmt.Errorf("%s has version %d, not 1", file, r.Version)
		case r.DriverDir != "" && !slices.Contains(ourFolders[:], r.DriverDir):
			return reportFile{}, fmt.Errorf("%s names a folder that is not gpuhook's", file)
		}
		e.reportDir = dir
		return r, nil
	}
	return reportFile{}, fmt.Errorf("%s/%s is missing", devDir, reportName)
}

func (e *examiner) inspectPrepared(live *spec.Bundle) {
	report, err := e.readReport()
	if err != nil {
		e.warn("report", "what it got at its start is not known: %v", err)
		return
	}
	e.out.StartWarnings = report.Warnings
	if report.DriverDir != "" {
		e.recoverDriver(report)
	} else if !e.Request.Driver {
		e.hintAtNoRequest()
	}

	e.bundle = live
	e.checkCUDAVisibleDevices()
	e.checkShm()
	if e.Request.NVTX {
		e.recoverHeaders()
	}
	if e.Request.Cache {
		e.inspectUser()
		// With nothing more to mount, the planner warns of each folder that would need that.
		reportDir, shared := e.reportDir, e.Request.SharedCache
		e.reportDir, e.Request.SharedCache = "", ""
		e.planCaches()
		e.reportDir, e.Request.SharedCache = reportDir, shared
		e.Caches = slices.DeleteFunc(e.Caches, func(c Cache) bool { return c.Action != cacheExists })
	}
}

// recoverDriver plans the driver again for the GPUs in the report, and keeps
// what the container does have. That gives each file its reason.
func (e *examiner) recoverDriver(report reportFile) {
	var granted []nvml.GPU
	for _, g := range report.GPUs {
		gpu := nvml.GPU{Index: g.Index, Minor: g.Minor, UUID: g.UUID, Name: g.Name}
		for i, uuid := range g.MIG {
			gpu.MIG = append(gpu.MIG, nvml.MIGDevice{Index: i, UUID: uuid})
		}
		granted = append(granted, gpu)
	}
	asked := e.Request
	e.GPUs, e.Request = granted, spec.Request{}
	refusal := e.planHost(e.grant())
	if asked.Driver {
		e.Request = asked
	} else if e.Request.Driver {
		e.Request.Origins["devices"] = "its report"
	}
	e.DriverDir = report.DriverDir
	for _, dir := range []string{spareDir, usualDir} {
		if e.root.Readlink(dir+dataDir) == e.DriverDir+dataDir {
			e.aliasDir = dir
		}
	}
	if e.driver != nil {
		e.inspectPrograms()
		_ = e.placeDriver() // Its error is about the loader, whose live files are checked later.
	}
	e.Files = slices.DeleteFunc(e.Files, func(f File) bool { return !e.exists(f.Path) })
	e.Links = slices.DeleteFunc(e.Links, func(l Link) bool { return e.root.Readlink(l.Path) != l.Target })
	// A root that is read-only now was mostly not so yet when the links were made.
	e.Skipped = slices.DeleteFunc(e.Skipped, func(n Note) bool { return n.Code == "link" })
	e.GPUs, e.loaderFiles, e.covered, e.Picks, e.Warnings = granted, nil, nil, nil, nil

	switch {
	case e.driver == nil:
		if refusal != nil {
			e.warnRestart(refusal)
		}
		for _, gpu := range granted {
			if gpu.Minor >= 0 {
				name := "/dev/nvidia" + strconv.Itoa(gpu.Minor)
				e.Nodes = append(e.Nodes, Node{Path: name, Major: gpuMajor, Minor: uint32(gpu.Minor), Reason: fmt.Sprintf("GPU %d", gpu.Index)})
			}
		}
	case e.DriverVersion != report.DriverVersion:
		e.fault("driver-changed", "it has the libraries of driver %.40s, but the host now runs %s (\"Driver/library version mismatch\"); restart the container",
			report.DriverVersion, e.DriverVersion)
		e.CUDAVersion = ""
	case refusal != nil:
		e.warnRestart(refusal)
	}
	e.DriverVersion = report.DriverVersion
}

func (e *examiner) recoverHeaders() {
	const inside = headerDir + "/nvToolsExt.h"
	switch target := e.root.Readlink(headerDir); {
	case !e.exists(inside):
	case target != "":
		e.Links = append(e.Links, Link{Path: headerDir, Target: target, Reason: "the image's own NVTX headers"})
	case e.stat(inside).Place == rootfs.Volume || e.stat(inside).Place == rootfs.Scratch:
		e.Files = append(e.Files, File{Kind: kindHeaders, Path: headerDir, Reason: "mounted from the host"})
	default:
		e.Files = append(e.Files, File{Kind: kindHeaders, Path: headerDir, Reason: "in the container's own files"})
	}
}

// checkNodes finds the granted nodes that the container can no longer open.
func (e *examiner) checkNodes(pid int) {
	e.out.Admitted = map[string]bool{}
	var denied []string
	var unseen error
	for _, n := range e.Nodes {
		if info := e.stat(n.Path); !info.Exists || info.Mode&unix.S_IFMT != unix.S_IFCHR {
			e.fault("node-missing", "%s is not in the container; restart the container", n.Path)
		}
		admitted, err := devcgroup.Admits(pid, devcgroup.Device{Major: n.Major, Minor: n.Minor})
		if err != nil {
			unseen = err
			continue
		}
		if e.out.Admitted[n.Path] = admitted; !admitted {
			denied = append(denied, n.Path)
		}
	}
	if unseen != nil {
		e.hint("unseen", "its device cgroup could not be checked, which needs root: %v", unseen)
	}
	if len(denied) > 0 {
		e.fault("cgroup-denied", "its device cgroup denies %s (\"Failed to initialize NVML: Unknown Error\"), as after `systemctl daemon-reload` "+
			"or an update of its limits; restart the container, with the runtime gpuhook or a CDI device so that the rules are in its spec", strings.Join(denied, ", "))
	}
}
