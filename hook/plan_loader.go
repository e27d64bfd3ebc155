package hook

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/gpuhook/gpuhook/hook/internal/ldcache"
	"github.com/gpuhook/gpuhook/hook/internal/rootfs"
)

const (
	loaderCache = "/etc/ld.so.cache"
	// loaderConf sorts before the "00-" and "000_" files of CUDA images. It keeps
	// the driver in the cache when a package's script runs ldconfig.
	loaderConf = "/etc/ld.so.conf.d/0-gpuhook.conf"
)

// mainLibraries are also linked in the system folder, where the linker and
// programs that do their own search look, and which scripts spell out.
var mainLibraries = [...]string{
	"libcuda.so.1", "libcuda.so", "libnvidia-ml.so.1", "libnvidia-ml.so",
	"libnvcuvid.so.1", "libnvidia-encode.so.1", "libGLX_nvidia.so.0", "libEGL_nvidia.so.0",
}

// planLoader makes the loader find the libraries, with no help from variables.
func (p *planner) planLoader(libraries []library) error {
	dirs := []string{p.libraryDir(false)}
	if slices.ContainsFunc(libraries, func(l library) bool { return l.is32 }) {
		dirs = append(dirs, p.libraryDir(true))
	}
	var via string
	var unlisted error
	if p.image.musl {
		p.warn("musl", "the image uses musl, but NVIDIA's driver needs glibc: its libraries and nvidia-smi "+
			"will not load (\"not found\", \"symbol not found\"); use a glibc image")
		via, unlisted = viaMusl, p.planMuslPath(dirs[0])
	} else {
		via, unlisted = viaCache, p.planLoaderCache(libraries)
		p.planLoaderConf(loaderConf, dirs)
	}

	linked := p.linkSystemFolders(libraries, unlisted != nil)
	if unlisted != nil {
		via = viaSystem
		if !linked && !p.image.musl && !slices.ContainsFunc(p.libraryPath(), p.holdsLibraries) {
			return fmt.Errorf("the loader cannot be told of the driver: %w; add %s to LD_LIBRARY_PATH", unlisted, dirs[0])
		}
		p.warn("loader-cache", "%v; `ldconfig -p` will not list the driver, which is in %s", unlisted, dirs[0])
	}
	p.predictPicks(libraries, via)
	return nil
}

// holdsLibraries reports whether all of the driver's 64-bit libraries will be in a directory.
func (p *planner) holdsLibraries(dir string) bool {
	return dir == p.libraryDir(false) || p.aliasDir != "" && dir == p.aliasDir+"/lib64"
}

// planLoaderFile plans to write a file, unless an earlier start left the same.
func (p *planner) planLoaderFile(f loaderFile) {
	if old, err := p.root.ReadFile(f.Path, maxTextFile); err != nil || !bytes.Equal(old, f.Content) {
		p.loaderFiles = append(p.loaderFiles, f)
	}
}

// planLoaderConf lists folders for a later ldconfig, where that could run.
func (p *planner) planLoaderConf(file string, dirs []string) {
	if p.stat(path.Dir(file)).Place == rootfs.Image && !p.root.ReadOnly {
		p.planLoaderFile(loaderFile{Path: file, Content: onePerLine(dirs)})
	}
}

func onePerLine(dirs []string) []byte { return []byte(strings.Join(dirs, "\n") + "\n") }

// readLoaderFile reads a file that is to be rewritten, and says whether the
// new one is bound over it. That spares a root which will be read-only, and
// may be shared; elsewhere it would keep ldconfig from replacing the file.
func (p *planner) readLoaderFile(file string, limit int64) (old []byte, bind bool, err error) {
	info := p.stat(file)
	if info.Place != rootfs.Image {
		return nil, false, fmt.Errorf("%s is in a volume, or cannot be reached", file)
	}
	if old, err = p.root.ReadFile(file, limit); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, false, err
	}
	bind = p.readOnlyRoot() && info.Exists && p.root.Readlink(file) == ""
	if !bind && !p.makeRoom(path.Dir(file)) {
		return nil, false, fmt.Errorf("%s cannot be written, as the root is on a read-only mount or its folder cannot be made", file)
	}
	return old, bind, nil
}

func (p *planner) planLoaderCache(libraries []library) error {
	old, bind, err := p.readLoaderFile(loaderCache, maxLoaderCache)
	if err != nil {
		return err
	}
	native := architectureOf(p.driver.Machine)
	wide, known := ldcache.Flags(native.machine, elf.ELFCLASS64)
	if !known {
		return fmt.Errorf("the loader cache's format is not known for %s", native)
	}
	narrow, _ := ldcache.Flags(native.narrow().machine, elf.ELFCLASS32)
	var entries []ldcache.Entry
	for _, l := range libraries {
		if strings.Contains(l.name, "/") {
			continue
		}
		entry := ldcache.Entry{Name: l.name, Path: p.pathOf(l), Flags: wide}
		if l.is32 {
			entry.Flags = narrow
		}
		entries = append(entries, entry)
	}
	// Our folders' names are shorter than 32 bytes, and Go converts that many
	// without allocating. An image can have thousands of entries.
	return p.planMerge(old, bind, entries, func(file []byte) bool {
		start := string(file[:min(len(file), 32)])
		// Our links in usualDir lead nowhere yet, unlike the container's own files there.
		return p.inOurFolders(start) || rootfs.Within(start, usualDir) && p.aliasDir == usualDir && !p.exists(string(file))
	})
}

// planMerge plans to write the cache that readLoaderFile returned with entries
// added and the stale files dropped, unless that changes nothing.
func (p *planner) planMerge(old []byte, bind bool, entries []ldcache.Entry, stale func(file []byte) bool) error {
	merged, err := ldcache.Merge(old, entries, stale)
	if err != nil {
		return fmt.Errorf("read %s: %w", loaderCache, err)
	}
	if !bytes.Equal(merged, old) {
		p.loaderFiles = append(p.loaderFiles, loaderFile{Path: loaderCache, Content: merged, Bind: bind, Required: true})
	}
	return nil
}

const muslDefaultPath = "/lib:/usr/local/lib:/usr/lib"

func splitMuslPath(text []byte) []string {
	return strings.FieldsFunc(string(text), func(c rune) bool { return c == ':' || c == '\n' })
}

// planMuslPath puts folders first in musl's search.
func (p *planner) planMuslPath(first ...string) error {
	file := p.image.arch.muslPathFile()
	old, bind, err := p.readLoaderFile(file, maxTextFile)
	if err != nil {
		return err
	}
	// The file replaces musl's built-in path, so a new one must repeat that.
	if !p.exists(file) {
		old = []byte(muslDefaultPath)
	}
	dirs := slices.Insert(slices.DeleteFunc(splitMuslPath(old), p.inOurFolders), 0, first...)
	p.planLoaderFile(loaderFile{Path: file, Content: onePerLine(dirs), Bind: bind, Required: true})
	return nil
}

// systemFolder returns the folder that holds an architecture's C library, or "".
func (p *planner) systemFolder(a architecture) string {
	if p.image.musl && a == p.image.arch {
		return "/usr/lib"
	}
	for _, dir := range []string{"/lib/" + a.triplet, "/lib64", "/lib32", "/lib"} {
		for _, holder := range []string{"/usr" + dir, dir} {
			if _, machine := p.readELF(holder + "/libc.so.6"); machine != a.machine {
				continue
			}
			if holder != dir || p.stat("/usr"+dir).IsDir() {
				return "/usr" + dir
			}
			return dir
		}
	}
	return ""
}

// linkSystemFolders links the main libraries, and those that are opened by a
// path such as gbm/x, or else every one. It reports whether all links were made.
func (p *planner) linkSystemFolders(libraries []library, every bool) (all bool) {
	native := architectureOf(p.driver.Machine)
	folders := map[bool]string{}
	all = true
	for _, l := range libraries {
		if !every && !slices.Contains(mainLibraries[:], l.name) && !strings.Contains(l.name, "/") {
			continue
		}
		dir, known := folders[l.is32]
		if !known {
			a := native
			if l.is32 {
				a = native.narrow()
			}
			dir = p.systemFolder(a)
			folders[l.is32] = dir
		}
		if dir == "" {
			all = all && l.is32
			continue
		}
		err := p.offerLink(dir+"/"+l.name, p.pathOf(l), "for programs that search the system folder")
		if err == nil {
			continue
		}
		all = all && l.is32
		if l.name != "libcuda.so" || l.is32 || errors.Is(err, errTaken) {
			p.skip("link", "%v", err)
		} else if p.offerLink("/usr/local/lib/"+l.name, p.pathOf(l), "for -lcuda") != nil && p.exists("/usr/bin/ld") {
			p.warn("link", "%v; to link with -lcuda, add -L%s", err, p.libraryDir(false))
		}
	}
	return all
}
