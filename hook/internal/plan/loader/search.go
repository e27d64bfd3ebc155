package loader

import (
	"debug/elf"
	"path"
	"strings"

	"github.com/gpuhook/gpuhook/hook/internal/ldcache"
	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/hook/internal/plan/layout"
)

// Watched lists the libraries whose search is followed. It has the bare name of libcuda because Numba tries that first.
var Watched = [...]string{"libcuda.so.1", "libcuda.so", "libnvidia-ml.so.1"}

// The values of model.Pick.Via.
const (
	viaVariable = "LD_LIBRARY_PATH"
	viaCache    = "the loader cache"
	viaMusl     = "musl's path file"
	viaSystem   = "the system folder"
)

// Search follows the loader's search for a library through the tree, as that will be
// once the plan is applied. A program's own RPATH comes first, and we cannot know it.
//
// If the container is given the library, any other file than ours is wrong, and
// gets a warning. Otherwise any working copy will do.
func (l Loader) Search(name string, given bool) model.Pick {
	t, pick := l.Tree, model.Pick{Name: name}
	try := func(via, file string) bool {
		resolved := t.Follow(file)
		found, problem := l.judge(name, file, resolved, given)
		if found {
			pick = model.Pick{Name: name, Path: file, File: resolved, Via: via, Problem: problem}
		}
		return found
	}
	tryIn := func(via string, dirs []string) bool {
		for _, dir := range dirs[:min(len(dirs), layout.MaxSearchDirs)] {
			if try(via, path.Join("/", dir, name)) {
				return true
			}
		}
		return false
	}
	switch {
	case tryIn(viaVariable, t.SearchPath("LD_LIBRARY_PATH")):
	case t.Platform().Musl:
		list, err := t.ReadFile(t.Platform().Arch.MuslPathFile(), layout.MaxTextFile)
		if err != nil {
			list = []byte(muslDefaultPath)
		}
		tryIn(viaMusl, splitMuslPath(list))
	default:
		// The loader, too, goes on without a cache that it cannot read.
		cache, _ := t.ReadFile(CacheFile, layout.MaxLoaderCache)
		flags, _ := ldcache.Flags(l.Arch.Machine)
		if file, listed := ldcache.Lookup(cache, name, flags); !listed || !try(viaCache, t.Absolute(file)) {
			tryIn(viaSystem, l.builtInDirs())
		}
	}
	if given && pick.Problem != "" {
		fix := "remove its folder from LD_LIBRARY_PATH, or put " + t.LibraryDir(false) + " first"
		if pick.Via != viaVariable {
			fix = "remove that file and run ldconfig, or add " + t.LibraryDir(false) + " to LD_LIBRARY_PATH"
		}
		l.Notes.Warn("library-shadowed", "the loader will open %.200q for %s, and that is %s; %s", pick.Path, name, pick.Problem, fix)
	}
	return pick
}

// builtInDirs returns the directories that glibc's loader knows by itself: those of the C library that it came with.
func (l Loader) builtInDirs() []string {
	if triplet := l.Arch.Triplet; l.Tree.Exists("/lib/"+triplet+"/libc.so.6") || l.Tree.Exists("/usr/lib/"+triplet+"/libc.so.6") {
		return []string{"/lib/" + triplet, "/usr/lib/" + triplet, "/lib", "/usr/lib"}
	}
	return []string{"/lib64", "/usr/lib64"}
}

// judge says whether the loader's search stops at a file, and if that is the wrong file, what it is.
func (l Loader) judge(name, file, resolved string, given bool) (found bool, problem string) {
	t := l.Tree
	if t.Planned(resolved) != nil {
		return !model.Within(resolved, t.LibraryDir(true)), ""
	}
	info := t.Stat(resolved)
	if !info.IsRegular() {
		return false, ""
	}
	switch machine := t.MachineOf(resolved); {
	case info.Size == 0:
		return true, `an empty leftover ("file too short")`
	case machine == elf.EM_NONE:
		return true, `not a library ("invalid ELF header")`
	case machine != l.Arch.Machine:
		return false, "" // The loader passes over other architectures.
	case given && t.SameFile(resolved, t.Follow(l.PathOf(Library{Name: name}))):
		return true, ""
	case strings.Contains(file+resolved, "stubs/"):
		return true, "the CUDA toolkit's stub, which is only for linking (CUDA error 34)"
	case !given:
		return true, ""
	case t.SameFile(file, strings.TrimSuffix(file, ".1")+"."+l.Version):
		return true, "" // The running driver's, which GKE's device plugin mounts too.
	case strings.Contains(file+resolved, "/compat"):
		return true, "a compat copy that does not fit this driver or GPU (CUDA error 803 or 804)"
	default:
		return true, "the container's own copy, not the host's driver " + l.Version + " (CUDA error 803, or an NVML version mismatch)"
	}
}
