// Package diagnose turns a plan, or a running container's report, into findings: what a
// start does not stop to find out. It reads the container's files through a
// model.Image, and changes nothing.
package diagnose

import (
	"path"
	"slices"
	"strings"

	"github.com/docker/go-units"

	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/hook/internal/plan"
	"github.com/gpuhook/gpuhook/hook/internal/plan/layout"
	"github.com/gpuhook/gpuhook/hook/internal/plan/loader"
	"github.com/gpuhook/gpuhook/spec"
)

// Findings describes one container. The fields are as in hook.Diagnosis.
type Findings struct {
	Plan                         model.Plan
	Summary                      model.Summary
	Hints, Faults, StartWarnings []model.Note
	Admitted                     map[string]bool
}

// Hint adds something that is worth knowing, but may well be as the user wants it.
func (f *Findings) Hint(code, format string, args ...any) {
	f.Hints = append(f.Hints, model.Notef(code, format, args...))
}

func (f *Findings) fault(code, format string, args ...any) {
	f.Faults = append(f.Faults, model.Notef(code, format, args...))
}

// BeforeStart examines the plan of a dry run, and the refusal that came with it, if any.
func BeforeStart(in plan.Input, p *model.Plan, refusal error) *Findings {
	f := &Findings{Plan: *p, Summary: model.Summarize(p.Container, p.ReadyCaches)}
	f.Plan.Nodes = slices.Clone(p.Nodes)
	for i, n := range p.Nodes {
		if _, missing := in.Facts.Devices.Missing[n.Path]; missing {
			f.Plan.Nodes[i].Reason += " (a real start makes this node)"
		}
	}
	if !in.EditsSpec {
		f.Plan.Edits.Env = nil
	}
	if refusal != nil {
		// A dry run loads no module, so it can refuse where a real start would succeed.
		if in.Facts.DriverModule != nil && len(p.Modules) > 0 {
			f.Hint("unseen", "a real start first tries to load the module, which a dry run does not; load it and ask again")
		}
		return f
	}
	if !in.Request.Driver {
		f.hintAtNoRequest(in)
	}
	if in.Image == nil {
		for _, file := range plan.DriverFiles(in.Facts.Driver, p) {
			f.Summary.Files = append(f.Summary.Files, model.File{Kind: string(file.Kind), Source: file.Source, Content: file.Content, Writable: file.Writable, Reason: file.Reason})
		}
		return f
	}
	tree := layout.New(in.Bundle, in.Image, in.IDs, in.Facts.Arch)
	tree.DriverDir, tree.AddedEnv = p.DriverDir, f.Plan.Edits.Env
	f.examine(tree, in.Facts.Driver, plan.ShmSize(in.Bundle, p.Edits, in.Facts.ShmSize))
	return f
}

// examine makes the checks that are the same before and after a start.
func (f *Findings) examine(tree *layout.Layout, d *model.Driver, shm int64) {
	p := &f.Plan
	ld := plan.NewLoader(tree, &p.Notes, d, p.DriverVersion)
	f.completePicks(ld)
	hasCUDA := slices.ContainsFunc(f.Summary.Files, func(file model.File) bool { return strings.HasPrefix(path.Base(file.Path), "libcuda.so") })
	if asked := p.Request.Capabilities; p.DriverDir != "" && !hasCUDA && !slices.Contains(asked, "compute") {
		f.Hint("no-compute", "it gets no libcuda, as its capabilities (%s) lack compute; add that to NVIDIA_DRIVER_CAPABILITIES", strings.Join(asked, ","))
	}
	if value, seen, count := plan.CUDASees(tree.Bundle, p.GPUs); seen > 0 && seen < count {
		f.Hint("cuda-visible-devices", "CUDA_VISIBLE_DEVICES=%.100q lets CUDA see only %d of the %d granted devices, which are numbered from 0 inside the container",
			value, seen, count)
	}
	warned := slices.ContainsFunc(p.Warnings, func(n model.Note) bool { return n.Code == "shm-small" })
	if !warned && len(p.GPUs) > 0 && shm > 0 && shm <= plan.DefaultShm {
		f.Hint("shm-small", "/dev/shm has only %s, so PyTorch's DataLoader workers may die with a bus error; %s", units.BytesSize(float64(shm)), plan.EnlargeShm)
	}
	if p.Request.NVTX {
		f.checkLegacyNVTX(ld)
	}
}

// completePicks follows the loader's search for the libraries that the plan has not: those
// that the container is not given, and in a running container, all.
func (f *Findings) completePicks(ld loader.Loader) {
	p, tree := &f.Plan, ld.Tree
	var picks []model.Pick
	for _, name := range loader.Watched {
		if i := slices.IndexFunc(p.Picks, func(pick model.Pick) bool { return pick.Name == name }); i >= 0 {
			picks = append(picks, p.Picks[i])
			continue
		}
		ours := ld.PathOf(loader.Library{Name: name})
		given := p.DriverDir != "" && tree.Exists(ours)
		pick := ld.Search(name, given)
		if picks = append(picks, pick); given && pick.Path == "" {
			p.Warn("library-lost", "the loader no longer finds %s, which is at %s; run ldconfig in the container, or add that folder to LD_LIBRARY_PATH", name, ours)
		}
	}
	p.Picks = picks
	for _, dir := range tree.SearchPath("LD_LIBRARY_PATH") {
		if p.DriverDir != "" && tree.Stat(dir).Assumed && !tree.InOurDirs(dir) {
			f.Hint("unseen", "%.200q is on LD_LIBRARY_PATH and in a volume, so a libcuda there cannot be seen before the start; ask again with --container", dir)
		}
	}
}

// hintAtNoRequest says why a container gets no driver.
func (f *Findings) hintAtNoRequest(in plan.Input) {
	const key = "NVIDIA_VISIBLE_DEVICES"
	lenient := in.Facts.Settings.Policy
	lenient.Environment, lenient.VolumeMounts, lenient.CDIAnnotations = spec.TrustAlways, true, true
	overlooked, _ := in.Bundle.Request(lenient)
	value, set := in.Bundle.LookupEnv(key)
	switch {
	case in.Bundle.Sandbox:
		f.Hint("no-request", "this is a pod's pause container, which never gets a GPU")
	case overlooked.Driver:
		f.Hint("no-request", "its request is in %s, which this host's settings do not accept; see environment, volume-mounts and cdi-annotations under [request]",
			overlooked.Origins["devices"])
	case set:
		f.Hint("no-request", "%s=%.100q asks for no GPU; set it to all, or to indexes or UUIDs from `gpuhook list`", key, value)
	default:
		f.Hint("no-request", "it asks for no GPU, as %s is not set and no hook entry has a grant; pass --gpus all, --device nvidia.com/gpu=all or -e %[1]s=all", key)
	}
}

// checkLegacyNVTX looks for what CUDA 12.9 removed, in an image that has a CUDA toolkit.
func (f *Findings) checkLegacyNVTX(ld loader.Loader) {
	const library, header = "libnvToolsExt.so.1", "nvToolsExt.h"
	tree := ld.Tree
	includes := plan.CUDAIncludes(tree)
	at := slices.IndexFunc(includes, func(dir string) bool { return tree.Stat(path.Dir(dir)).IsDir() })
	if at < 0 {
		f.Plan.Skip("nvtx", "%s and the plain <%s>: gpuhook gives only the headers in nvtx3/, which cannot stand in for the library", library, header)
		return
	}
	include, home := includes[at], path.Dir(includes[at])
	if !tree.Exists(home+"/lib64/"+library) && !tree.Exists(home+"/lib/"+library) && ld.Search(library, false).Path == "" {
		f.Hint("nvtx-library", "the CUDA toolkit in %.200q has no libnvToolsExt, which CUDA 12.9 removed and no header can replace: "+
			"-lnvToolsExt, CMake's CUDA::nvToolsExt and programs that need %s will fail; "+
			"build against CUDA::nvtx3 (libtorch: -DUSE_SYSTEM_NVTX=ON), or use CUDA 12.8 or older", home, library)
	}
	plain := slices.Concat([]string{include, "/usr/local/include", "/usr/include"}, tree.SearchPath("CPATH"), tree.SearchPath("C_INCLUDE_PATH"))
	if plan.FirstWithHeader(tree, []string{include}) != "" && !slices.ContainsFunc(plain, func(dir string) bool { return tree.Exists(dir + "/" + header) }) {
		f.Hint("nvtx-header", "#include <%s> will fail, as CUDA 12.9 removed that header; include <%s>, or compile with -I%.200s/nvtx3", header, model.MainHeader, include)
	}
}
