package hook

import (
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/docker/go-units"

	"github.com/gpuhook/gpuhook/hook/internal/driver"
	"github.com/gpuhook/gpuhook/spec"
)

// Diagnosis is a Plan with what a start does not stop to find out.
type Diagnosis struct {
	*Plan
	// Hints are worth knowing, but may well be as the user wants them.
	Hints []Note
	// Rewritten has the paths of the loader's files that a start writes.
	Rewritten []string

	// The rest is for a running container.

	// Faults are what keeps it from using the GPUs that it asked for.
	Faults []Note
	// StartWarnings are from its report. Plan.Warnings has only those that arose since.
	StartWarnings []Note
	// Admitted says, by path, whether its device cgroup admits a node. It lacks those that could not be checked.
	Admitted map[string]bool
}

// examiner adds a Diagnosis to a planner's work.
type examiner struct {
	*planner
	out Diagnosis
}

func (e *examiner) hint(code, format string, args ...any) { notef(&e.out.Hints, code, format, args...) }

// Diagnose says what a container would get, and changes nothing. Without shim,
// it plans for the hook alone, which can change no variable. It reads the rootfs
// without the spec's mounts, and so cannot see into volumes. With a Refusal it
// still returns as much as was found.
//
// A bundle that has neither a folder nor a root stands for any image. Then only
// the GPUs, the nodes and the driver's files are planned, and no file has a Path.
func (h *Host) Diagnose(b *spec.Bundle, shim bool) (*Diagnosis, error) {
	e := &examiner{planner: h.newDryRun(b, shim)}
	e.out.Plan = e.Plan
	err := e.planHost(nil)
	e.hintAtIdleModule(err)
	if err != nil {
		return &e.out, err
	}
	if !e.Request.Driver {
		e.hintAtNoRequest()
	}
	if b.Dir == "" && b.Config.Root.Path == "" {
		for _, f := range e.driverFiles {
			e.addFile(f, "")
		}
		return &e.out, nil
	}
	if err := e.openImage(); err != nil {
		if e.Request.Empty() {
			e.hint("unseen", "the loader's choice is not known: %v", err)
			return &e.out, nil
		}
		return &e.out, err
	}
	defer e.root.Close()
	if !e.Request.Empty() {
		_, _, unmapped := e.ids.credentials(b.Config.Process)
		if err := errors.Join(checkEnterable(b), unmapped); err != nil {
			return &e.out, refuse("request", err)
		}
		if err := e.planContainer(); err != nil {
			return &e.out, err
		}
	}
	if !shim {
		e.Env = nil
	}
	for _, f := range e.loaderFiles {
		e.out.Rewritten = append(e.out.Rewritten, f.Path)
	}
	e.examine()
	return &e.out, nil
}

// examine makes the checks that are the same before and after a start.
func (e *examiner) examine() {
	e.inspectPrograms()
	e.completePicks()
	e.hintAtNoCUDA()
	e.nameCapabilities()
	if value, seen, count := e.cudaSees(); seen > 0 && seen < count {
		e.hint("cuda-visible-devices", "CUDA_VISIBLE_DEVICES=%.100q lets CUDA see only %d of the %d granted devices, which are numbered from 0 inside the container",
			value, seen, count)
	}
	warned := slices.ContainsFunc(e.Warnings, func(n Note) bool { return n.Code == "shm-small" })
	if size := e.finalShm(); !warned && len(e.GPUs) > 0 && size > 0 && size <= defaultShm {
		e.hint("shm-small", "/dev/shm has only %s, so PyTorch's DataLoader workers may die with a bus error; %s", units.BytesSize(float64(size)), enlargeShm)
	}
	if e.Request.NVTX {
		e.checkLegacyNVTX()
	}
}

// hintAtNoCUDA says why a container that has the driver has no libcuda.
func (e *examiner) hintAtNoCUDA() {
	given := slices.ContainsFunc(e.Files, func(f File) bool { return strings.HasPrefix(path.Base(f.Path), "libcuda.so") })
	if q := e.Request; e.driver != nil && !given && !slices.Contains(q.Capabilities, "compute") {
		e.hint("no-compute", "it gets no libcuda, as its capabilities (%s) lack compute; add that to NVIDIA_DRIVER_CAPABILITIES", strings.Join(q.Capabilities, ","))
	}
}

// nameCapabilities adds to the reason for each driver file the capabilities that bring it.
func (e *examiner) nameCapabilities() {
	for i := range e.Files {
		f := &e.Files[i]
		at := slices.IndexFunc(e.driverFiles, func(d driver.File) bool { return d.Source == f.Source && d.Reason == f.Reason })
		if at < 0 {
			continue
		}
		names := slices.DeleteFunc(slices.Clone(e.driverFiles[at].Capabilities), func(name string) bool { return !slices.Contains(e.Request.Capabilities, name) })
		switch {
		case len(names) == 0:
		case f.Reason == driver.Usual:
			f.Reason = "for " + strings.Join(names, ", ")
		default:
			f.Reason = "for " + strings.Join(names, ", ") + ": " + f.Reason
		}
	}
}

// hintAtIdleModule owns up to the one refusal of a dry run that a start may not share.
func (e *examiner) hintAtIdleModule(err error) {
	if errors.Is(err, driver.ErrAbsent) && strings.Contains(err.Error(), "modprobe") && e.host.Settings.Driver.LoadModules && !e.host.rootless {
		e.hint("unseen", "a real start first tries to load the module, which a dry run does not; load it and ask again")
	}
}

// hintAtNoRequest says why a container gets no driver.
func (e *examiner) hintAtNoRequest() {
	const key = "NVIDIA_VISIBLE_DEVICES"
	lenient := e.host.Settings.Request
	lenient.Environment, lenient.VolumeMounts, lenient.CDIAnnotations = spec.TrustAlways, true, true
	overlooked, _ := e.bundle.Request(lenient)
	value, set := e.bundle.LookupEnv(key)
	switch {
	case e.bundle.Sandbox:
		e.hint("no-request", "this is a pod's pause container, which never gets a GPU")
	case overlooked.Driver:
		e.hint("no-request", "its request is in %s, which this host's settings do not accept; see environment, volume-mounts and cdi-annotations under [request]",
			overlooked.Origins["devices"])
	case set:
		e.hint("no-request", "%s=%.100q asks for no GPU; set it to all, or to indexes or UUIDs from `gpuhook list`", key, value)
	default:
		e.hint("no-request", "it asks for no GPU, as %s is not set and no hook entry has a grant; pass --gpus all, --device nvidia.com/gpu=all or -e %[1]s=all", key)
	}
}

// checkLegacyNVTX looks for what CUDA 12.9 removed, in an image that has a CUDA toolkit.
func (e *examiner) checkLegacyNVTX() {
	const library, header = "libnvToolsExt.so.1", "nvToolsExt.h"
	includes := e.cudaIncludes()
	at := slices.IndexFunc(includes, func(dir string) bool { return e.stat(path.Dir(dir)).IsDir() })
	if at < 0 {
		e.skip("nvtx", "%s and the plain <%s>: gpuhook gives only the headers in nvtx3/, which cannot stand in for the library", library, header)
		return
	}
	include, home := includes[at], path.Dir(includes[at])
	if !e.exists(home+"/lib64/"+library) && !e.exists(home+"/lib/"+library) && e.searchLoader(library, "").Path == "" {
		e.hint("nvtx-library", "the CUDA toolkit in %.200q has no libnvToolsExt, which CUDA 12.9 removed and no header can replace: "+
			"-lnvToolsExt, CMake's CUDA::nvToolsExt and programs that need %s will fail; "+
			"build against CUDA::nvtx3 (libtorch: -DUSE_SYSTEM_NVTX=ON), or use CUDA 12.8 or older", home, library)
	}
	plain := slices.Concat([]string{include, "/usr/local/include", "/usr/include"}, e.searchPath("CPATH"), e.searchPath("C_INCLUDE_PATH"))
	if e.firstWithHeader([]string{include}) != "" && !slices.ContainsFunc(plain, func(dir string) bool { return e.exists(dir + "/" + header) }) {
		e.hint("nvtx-header", "#include <%s> will fail, as CUDA 12.9 removed that header; include <%s>, or compile with -I%.200s/nvtx3", header, mainHeader, include)
	}
}
