package plan

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/hook/internal/plan/layout"
	"github.com/gpuhook/gpuhook/hook/internal/plan/loader"
	"github.com/gpuhook/gpuhook/nvml"
)

// paramsFile holds the module's parameters, and paramsDir is a tmpfs for our copy of it. That is
// not one of model.OurDirs, so it does not mark the container as prepared.
const (
	paramsFile = model.ProcDriverDir + "/params"
	paramsDir  = "/dev/gpuhook-params"
)

// ForeignMountPoints lists the files that a Foreign request can put a mount on.
var ForeignMountPoints = []string{paramsFile, loader.CacheFile}

// planForeign plans the work of someone else's CDI spec. That is another source of the
// same facts: the GPUs are those whose nodes the container has, and the driver is what is mounted in it.
// As in any plan, only a loader that cannot find the driver stops the start.
func planForeign(in Input, p *model.Plan, tree *layout.Layout) error {
	f := in.Foreign
	for _, link := range f.Links {
		tree.Add(tree.Link(link.Path, link.Target, link.Reason))
	}
	for _, file := range f.Chmod {
		// In a volume, such as the host's own /dev, the modes are the user's.
		if info, err := in.Image.Stat(file); info.Exists && info.Place.Own() {
			tree.Append(model.Operation{Action: model.Chmod, Path: file, Owner: new(info.WithMode(f.Mode & 0o777)), OnFailure: model.OnFailure{Warning: "node-mode"}})
		} else if err != nil {
			p.Warn("node-mode", "%.400s", err.Error())
		}
	}
	if f.MaskParams && mayMaskProc(in, tree) && !hasOurMount(in, paramsFile) {
		maskParams(in.Facts, &p.Notes, tree)
	}
	if f.Profile {
		if gpus := gpusByNodes(tree); len(gpus) > 0 {
			profile := eglProfile(gpus)
			addFile(tree, profile, profile.Path)
		}
	}
	if len(f.LibraryDirs) == 0 {
		return nil
	}
	d := loader.MountedDriver(tree, &p.Notes, f.LibraryDirs)
	if d.Machine == 0 {
		p.Warn("loader-cache", "the CDI spec mounts no 64-bit library in %s", strings.Join(f.LibraryDirs, " or "))
		return nil
	}
	ld := NewLoader(tree, &p.Notes, d, d.Version)
	var compat []loader.Library
	// The spec does not name the GPUs' brands, so NVML is asked, but only if all else fits.
	if allowed := in.Facts.Settings.ForwardCompat; f.ForwardCompat && len(ld.Compat(d, nil, allowed)) > 0 {
		if p.NeedsInventory = in.Facts.Inventory == nil && in.Facts.DriverError == nil; p.NeedsInventory {
			return nil
		}
		if gpus, err := identifyGPUs(in.Facts, gpusByNodes(tree)); err != nil {
			ld.WarnCompatUnchecked(err)
		} else {
			p.GPUs, compat = gpus, ld.Compat(d, gpus, allowed)
		}
	}
	return ld.PlanMounted(d, f.LibraryDirs, compat, hasOurMount(in, tree.Follow(loader.CacheFile)))
}

func hasOurMount(in Input, file string) bool {
	return slices.ContainsFunc(in.OurMounts, func(mountPoint string) bool { return model.Within(file, mountPoint) })
}

// gpusByNodes returns the GPUs whose nodes the container has, known only by their minors.
func gpusByNodes(tree *layout.Layout) (gpus []nvml.GPU) {
	names, _ := tree.Image.List("/dev", 1<<16)
	for _, name := range names {
		number, ok := strings.CutPrefix(name, "nvidia")
		if minor, err := strconv.ParseUint(number, 10, 8); ok && err == nil && tree.Stat("/dev/"+name).Type == model.TypeCharDevice {
			gpus = append(gpus, nvml.GPU{Minor: int(minor)})
		}
	}
	return gpus
}

func identifyGPUs(facts *model.Facts, byMinor []nvml.GPU) (gpus []nvml.GPU, err error) {
	if facts.DriverError != nil {
		return nil, facts.DriverError
	}
	for _, node := range byMinor {
		i := slices.IndexFunc(facts.Inventory.GPUs, func(gpu nvml.GPU) bool { return gpu.Minor == node.Minor })
		if i < 0 {
			return nil, fmt.Errorf("NVML does not list /dev/nvidia%d", node.Minor)
		}
		gpus = append(gpus, facts.Inventory.GPUs[i])
	}
	return gpus, nil
}

// maskParams covers only that file. The rest of the directory stays, since the
// spec does not say which MIG instances it grants.
func maskParams(facts *model.Facts, notes *model.Notes, tree *layout.Layout) {
	if facts.ProcError != nil {
		notes.Warn("proc", "%v", facts.ProcError)
	}
	const ours = paramsDir + "/params"
	warn := model.OnFailure{Warning: "proc"}
	if i := slices.IndexFunc(facts.Proc, func(f model.ProcFile) bool { return f.Path == "params" }); i >= 0 {
		tree.MountTmpfs(model.Operation{Path: paramsDir, Reserve: true, Reason: "holds the module's parameters", OnFailure: warn})
		tree.Append(model.Operation{Action: model.WriteFile, Path: ours, Content: facts.Proc[i].Content, Owner: tree.AsRoot(0o644), Needs: paramsDir, OnFailure: warn})
		tree.Append(model.Operation{
			Action: model.BindOurs, Path: paramsFile, Source: ours, Access: model.ReadExecute,
			Reason: "keeps the driver's libraries from making nodes", Needs: ours, OnFailure: warn,
		})
	}
}
