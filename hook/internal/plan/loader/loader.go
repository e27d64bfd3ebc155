// Package loader decides how a container's dynamic loader learns of the driver's
// libraries, and predicts which file it will open for each. It reads the image and
// plans its changes through a layout.Layout, and touches nothing else.
package loader

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gpuhook/gpuhook/hook/internal/ldcache"
	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/hook/internal/plan/layout"
)

// Loader is the dynamic loader of one container.
type Loader struct {
	Tree  *layout.Layout
	Notes *model.Notes
	// Arch and Version are the driver's. Without a driver, Arch is the host's.
	Arch    model.Architecture
	Version string
}

// Library is a name by which the loader or a program opens a driver library.
type Library struct {
	// Name is relative to the library directory.
	Name string
	Is32 bool
	// Compat is the image's forward-compatibility library that the name leads to, if that wins over the host's.
	Compat string
}

// PathOf returns where a library is in the driver's directory.
func (l Loader) PathOf(lib Library) string { return l.Tree.LibraryDir(lib.Is32) + "/" + lib.Name }

// mainLibraries are also linked in the system directory, where the linker and
// programs that do their own search look, and which scripts spell out.
var mainLibraries = [...]string{
	"libcuda.so.1", "libcuda.so", "libnvidia-ml.so.1", "libnvidia-ml.so",
	"libnvcuvid.so.1", "libnvidia-encode.so.1", "libGLX_nvidia.so.0", "libEGL_nvidia.so.0",
}

// Plan makes the loader find the libraries, with no help from variables.
func (l Loader) Plan(libraries []Library) error {
	t := l.Tree
	dirs := []string{t.LibraryDir(false)}
	if slices.ContainsFunc(libraries, func(lib Library) bool { return lib.Is32 }) {
		dirs = append(dirs, t.LibraryDir(true))
	}
	required := model.OnFailure{Required: true}
	musl := t.Platform().Musl
	var unlisted error
	if musl {
		l.Notes.Warn("musl", "the image uses musl, but NVIDIA's driver needs glibc: its libraries and nvidia-smi "+
			"will not load (\"not found\", \"symbol not found\"); use a glibc image")
		unlisted = l.planMuslPath(dirs[:1], required)
	} else {
		var entries []ldcache.Entry
		if entries, unlisted = l.cacheEntries(libraries); unlisted == nil {
			unlisted = l.planCache(entries, l.isStale, required)
		}
		l.planConf(ourConf, dirs)
	}

	linked := l.linkInSystemDirs(libraries, unlisted != nil)
	if unlisted == nil {
		return nil
	}
	onLibraryPath := slices.ContainsFunc(t.SearchPath("LD_LIBRARY_PATH"), func(dir string) bool {
		return dir == dirs[0] || t.AliasDir != "" && dir == t.AliasDir+"/lib64"
	})
	if !linked && !musl && !onLibraryPath {
		return fmt.Errorf("%s%w; add %s to LD_LIBRARY_PATH", untold, unlisted, dirs[0])
	}
	l.Notes.Warn("loader-cache", "%v; `ldconfig -p` will not list the driver, which is in %s", unlisted, dirs[0])
	return nil
}

const untold = "the loader cannot be told of the driver: "

func (l Loader) cacheEntries(libraries []Library) (entries []ldcache.Entry, err error) {
	for _, lib := range libraries {
		flags, known := ldcache.Flags(l.Arch.For(lib.Is32).Machine)
		if !known {
			return nil, fmt.Errorf("the loader cache's format is not known for %s", l.Arch)
		}
		if !strings.Contains(lib.Name, "/") {
			entries = append(entries, ldcache.Entry{Name: lib.Name, Path: l.PathOf(lib), Flags: flags})
		}
	}
	return entries, nil
}

// isStale recognises an entry of the loader cache that an earlier start has added.
func (l Loader) isStale(file []byte) bool {
	// Our directories' names are shorter than 32 bytes, and Go converts that many
	// without allocating. An image can have thousands of entries.
	start := string(file[:min(len(file), 32)])
	// Our links in UsualDir lead nowhere yet, unlike the container's own files there.
	return l.Tree.InOurDirs(start) || model.Within(start, model.UsualDir) && l.Tree.AliasDir == model.UsualDir && !l.Tree.Exists(string(file))
}

// systemDir returns the directory that holds an architecture's C library, or "".
func (l Loader) systemDir(a model.Architecture) string {
	if image := l.Tree.Platform(); image.Musl && a == image.Arch {
		return "/usr/lib"
	}
	for _, dir := range []string{"/lib/" + a.Triplet, "/lib64", "/lib32", "/lib"} {
		for _, holder := range []string{"/usr" + dir, dir} {
			if l.Tree.MachineOf(holder+"/libc.so.6") != a.Machine {
				continue
			}
			if holder != dir || l.Tree.Stat("/usr"+dir).IsDir() {
				return "/usr" + dir
			}
			return dir
		}
	}
	return ""
}

// linkInSystemDirs links the main libraries, and those that are opened by a path such
// as gbm/x, or else every one. It reports whether each 64-bit library got its link.
func (l Loader) linkInSystemDirs(libraries []Library, every bool) (all bool) {
	dirs := map[bool]string{}
	all = true
	for _, lib := range libraries {
		if !every && !slices.Contains(mainLibraries[:], lib.Name) && !strings.Contains(lib.Name, "/") {
			continue
		}
		dir, known := dirs[lib.Is32]
		if !known {
			dir = l.systemDir(l.Arch.For(lib.Is32))
			dirs[lib.Is32] = dir
		}
		if dir == "" {
			all = all && lib.Is32
			continue
		}
		err := l.Tree.OfferLink(dir+"/"+lib.Name, l.PathOf(lib), "for programs that search the system folder")
		if err == nil {
			continue
		}
		all = all && lib.Is32
		if lib.Name != "libcuda.so" || lib.Is32 || errors.Is(err, layout.ErrTaken) {
			l.Notes.Skip("link", "%v", err)
		} else if l.Tree.OfferLink("/usr/local/lib/"+lib.Name, l.PathOf(lib), "for -lcuda") != nil && l.Tree.Exists("/usr/bin/ld") {
			l.Notes.Warn("link", "%v; to link with -lcuda, add -L%s", err, l.Tree.LibraryDir(false))
		}
	}
	return all
}
