package hook

import (
	"debug/elf"
	"path"
	"slices"

	"github.com/gpuhook/gpuhook/hook/internal/ldcache"
)

// completePicks adds the main libraries that the plan has no pick for: those
// that the container is not given, and in a running container, all.
func (e *examiner) completePicks() {
	var picks []Pick
	for _, name := range pickedNames {
		var pick Pick
		if i := slices.IndexFunc(e.Picks, func(p Pick) bool { return p.Name == name }); i >= 0 {
			pick = e.Picks[i]
		} else {
			pick = e.pickFromFiles(name)
		}
		if pick.Path != "" {
			pick.File = e.realPath(pick.Path)
		}
		picks = append(picks, pick)
	}
	e.Picks = picks
	for _, dir := range e.libraryPath() {
		if e.driver != nil && e.stat(dir).Assumed && !e.inOurFolders(dir) {
			e.hint("unseen", "%.200q is on LD_LIBRARY_PATH and in a volume, so a libcuda there cannot be seen before the start; ask again with --container", dir)
		}
	}
}

func (e *examiner) pickFromFiles(name string) Pick {
	ours := e.pathOf(library{name: name})
	if e.DriverDir == "" || !e.exists(ours) {
		return e.searchLoader(name, "")
	}
	pick := e.searchLoader(name, ours)
	e.warnShadowed(pick)
	if pick.Path == "" {
		e.warn("library-lost", "the loader no longer finds %s, which is at %s; run ldconfig in the container, or add that folder to LD_LIBRARY_PATH", name, ours)
	}
	return pick
}

// searchLoader follows the loader's whole search through the files as they are.
// ours is the file that should win, if the container is given one.
func (e *examiner) searchLoader(name, ours string) Pick {
	pick := Pick{Name: name}
	try := func(via, file string) {
		if pick.Path != "" {
			return
		}
		if found, problem := e.identify(file, ours, ours != ""); found {
			pick.Path, pick.Via, pick.Problem = file, via, problem
		}
	}
	tryIn := func(via string, dirs []string) {
		for _, dir := range dirs[:min(len(dirs), maxSearchDirs)] {
			try(via, path.Join("/", dir, name))
		}
	}
	tryIn(viaVariable, e.libraryPath())
	if e.image.musl {
		list, err := e.root.ReadFile(e.image.arch.muslPathFile(), maxTextFile)
		if err != nil {
			list = []byte(muslDefaultPath)
		}
		tryIn(viaMusl, splitMuslPath(list))
		return pick
	}
	// The loader, too, goes on without a cache that it cannot read.
	cache, _ := e.root.ReadFile(loaderCache, maxLoaderCache)
	flags, _ := ldcache.Flags(e.machine(), elf.ELFCLASS64)
	if file, ok := ldcache.Lookup(cache, name, flags); ok {
		try(viaCache, e.absolute(file))
	}
	// Its built-in folders are those of the C library that it came with.
	if triplet := architectureOf(e.machine()).triplet; e.exists("/lib/"+triplet+"/libc.so.6") || e.exists("/usr/lib/"+triplet+"/libc.so.6") {
		tryIn(viaSystem, []string{"/lib/" + triplet, "/usr/lib/" + triplet, "/lib", "/usr/lib"})
	} else {
		tryIn(viaSystem, []string{"/lib64", "/usr/lib64"})
	}
	return pick
}
