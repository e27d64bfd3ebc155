package hook

import (
	"debug/elf"
	"path"
	"slices"
	"strings"

	"github.com/gpuhook/gpuhook/hook/internal/rootfs"
)

// pickedNames has the bare name of libcuda because Numba tries it first.
var pickedNames = [...]string{"libcuda.so.1", "libcuda.so", "libnvidia-ml.so.1"}

// libraryPath returns the folders of the LD_LIBRARY_PATH that the process will have.
func (p *planner) libraryPath() []string {
	if p.editsSpec && slices.Contains(p.Env, "LD_LIBRARY_PATH="+p.libraryDir(false)) {
		return []string{p.libraryDir(false)}
	}
	return p.searchPath("LD_LIBRARY_PATH")
}

// predictPicks follows the loader's search for the main libraries, and warns
// of a file that gets ahead of ours. Only LD_LIBRARY_PATH can do that, or a
// program's own RPATH, which we cannot know.
func (p *planner) predictPicks(libraries []library, via string) {
	dirs := p.libraryPath()
	for _, l := range libraries {
		if l.is32 || !slices.Contains(pickedNames[:], l.name) {
			continue
		}
		pick := Pick{Name: l.name, Path: p.pathOf(l), Via: via}
		for _, dir := range dirs {
			file := path.Join(dir, l.name)
			if found, problem := p.judge(file, l); found {
				pick.Path, pick.Via, pick.Problem = file, viaVariable, problem
				break
			}
		}
		p.Picks = append(p.Picks, pick)
		p.warnShadowed(pick)
	}
}

func (p *planner) warnShadowed(pick Pick) {
	if pick.Problem == "" {
		return
	}
	fix := "remove its folder from LD_LIBRARY_PATH, or put " + p.libraryDir(false) + " first"
	if pick.Via != viaVariable {
		fix = "remove that file and run ldconfig, or add " + p.libraryDir(false) + " to LD_LIBRARY_PATH"
	}
	p.warn("library-shadowed", "the loader will open %.200q for %s, and that is %s; %s", pick.Path, pick.Name, pick.Problem, fix)
}

// judge says whether the loader's search for l stops at a file, and if that is
// the wrong file, what it is.
func (p *planner) judge(file string, l library) (found bool, problem string) {
	if p.leadsToUs(file, l) {
		return true, ""
	}
	return p.identify(file, l.compat, true)
}

// identify is judge for a file that exists already. right, if not empty, is the
// file that should win. Unless the container is given this library, any
// working copy will do.
func (p *planner) identify(file, right string, given bool) (found bool, problem string) {
	info := p.stat(file)
	if !info.IsRegular() {
		return false, ""
	}
	_, machine := p.readELF(file)
	target := p.realPath(file)
	switch {
	case info.Size == 0:
		return true, `an empty leftover ("file too short")`
	case machine == elf.EM_NONE:
		return true, `not a library ("invalid ELF header")`
	case machine != p.machine():
		return false, "" // The loader passes over other architectures.
	case right != "" && p.sameFile(file, right):
		return true, ""
	case strings.Contains(file+target, "stubs/"):
		return true, "the CUDA toolkit's stub, which is only for linking (CUDA error 34)"
	case !given:
		return true, ""
	case p.sameFile(file, strings.TrimSuffix(file, ".1")+"."+p.DriverVersion):
		return true, "" // The running driver's, which GKE's device plugin mounts too.
	case strings.Contains(file+target, "/compat"):
		return true, "a compat copy that does not fit this driver or GPU (CUDA error 803 or 804)"
	default:
		return true, "the container's own copy, not the host's driver " + p.DriverVersion + " (CUDA error 803, or an NVML version mismatch)"
	}
}

// leadsToUs reports whether a path will reach our copy of l once the plan is applied.
func (p *planner) leadsToUs(file string, l library) bool {
	// A few hops cover libcuda.so -> libcuda.so.1 -> ours.
	for range 4 {
		if rootfs.Within(file, p.DriverDir) {
			return path.Dir(file) == p.libraryDir(false)
		}
		if slices.ContainsFunc(p.Links, func(link Link) bool {
			return path.Base(link.Path) == path.Base(file) && path.Dir(link.Target) == path.Dir(p.pathOf(l)) &&
				p.sameFile(path.Dir(link.Path), path.Dir(file))
		}) {
			return true
		}
		target := p.root.Readlink(file)
		if target == "" {
			break
		}
		if !path.IsAbs(target) {
			target = path.Join(path.Dir(file), target)
		}
		file = path.Clean(target)
	}
	return false
}
