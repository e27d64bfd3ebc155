package hook

import (
	"bytes"
	"debug/elf"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/gpuhook/gpuhook/hook/internal/devcgroup"
	"github.com/gpuhook/gpuhook/hook/internal/driver"
	"github.com/gpuhook/gpuhook/hook/internal/ldcache"
	"github.com/gpuhook/gpuhook/hook/internal/rootfs"
	"github.com/gpuhook/gpuhook/nvml"
)

const (
	// foreignConf sorts just after loaderConf, and so before an image's own files.
	foreignConf = "/etc/ld.so.conf.d/0-gpuhook_cdi.conf"
	// maxMountedFiles bounds the files that are read in one mounted folder.
	maxMountedFiles = 1024
)

// mountedLibrary is a library that a foreign spec has mounted.
type mountedLibrary struct {
	file string
	sharedObject
}

// serveLoader does what ldconfig would for the mounted libraries: it links
// their sonames and lists them in the cache, ahead of the image's own.
func (a *applier) serveLoader(f Foreign) error {
	libraries := a.mountedLibraries(f.LibraryDirs)
	native := slices.IndexFunc(libraries, func(l mountedLibrary) bool { return l.class == elf.ELFCLASS64 })
	if native < 0 {
		a.warn("loader-cache", "the CDI spec mounts no 64-bit library in %s", strings.Join(f.LibraryDirs, " or "))
		return nil
	}
	a.driver, a.DriverDir = &driver.Driver{Platform: driver.Linux, Machine: libraries[native].machine}, foreignLoaderDir
	a.inspectPrograms()

	var compat []library
	var dirs []string
	if f.ForwardCompat {
		if compat = a.fittingCompat(libraries); len(compat) > 0 {
			dirs = []string{path.Dir(compat[0].compat)}
		}
	}
	// Listing the system's folder first would change what other names resolve to.
	system := a.systemFolder(architectureOf(a.driver.Machine))
	for _, dir := range f.LibraryDirs {
		if !a.sameFile(dir, system) && !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	entries := a.linkSonames(libraries, compat)

	var err error
	switch {
	case a.image.musl:
		a.warn("musl", "the image uses musl, but NVIDIA's driver needs glibc; use a glibc image")
		listed, _ := a.root.ReadFile(a.image.arch.muslPathFile(), maxTextFile)
		if dirs = slices.DeleteFunc(dirs, func(dir string) bool { return bytes.Contains(listed, []byte(dir+"\n")) }); len(dirs) > 0 {
			err = a.planMuslPath(dirs...)
		}
	case a.root.IsOurTmpfs(loaderCache):
		// An earlier hook has bound a cache that lists the driver.
	default:
		err = a.planForeignCache(entries, dirs)
	}
	if err == nil {
		err = a.writeForeignLoader()
	}
	// The loader searches the system's folder by itself.
	if err != nil && a.sameFile(path.Dir(libraries[native].file), system) && a.exists(system+"/"+libraries[native].soname) {
		a.warn("loader-cache", "%v; `ldconfig -p` will not list the driver", err)
		return nil
	}
	return err
}

// mountedLibraries passes over the image's files in the same folders, which
// may be an old driver or the empty leftovers of one.
func (p *planner) mountedLibraries(dirs []string) []mountedLibrary {
	var libraries []mountedLibrary
	for _, dir := range dirs {
		var names []string
		if p.stat(dir).Place == rootfs.Volume {
			names, _ = p.root.List(dir, maxMountedFiles)
		}
		for _, m := range p.bundle.Config.Mounts {
			if file := path.Join("/", m.Destination); p.sameFile(path.Dir(file), dir) {
				names = append(names, path.Base(file))
			}
		}
		slices.Sort(names)
		// In this order the versioned file comes before any link to it.
		for _, name := range slices.Backward(slices.Compact(names)) {
			l := mountedLibrary{file: path.Join(dir, name)}
			if !strings.Contains(name, ".so") || p.stat(l.file).Place != rootfs.Volume {
				continue
			}
			err := p.root.ReadAt(l.file, func(f io.ReaderAt) (err error) {
				l.sharedObject, err = readSharedObject(f)
				return err
			})
			if err != nil {
				p.warn("loader-cache", "%v", err)
				continue
			}
			if l.soname == "" {
				l.soname = name
			}
			if !slices.ContainsFunc(libraries, func(other mountedLibrary) bool {
				return other.sharedObject == l.sharedObject && path.Dir(other.file) == path.Dir(l.file)
			}) {
				libraries = append(libraries, l)
			}
		}
	}
	return libraries
}

// fittingCompat applies the planner's rule to the mounted driver. The spec
// does not name the GPUs' brands, so NVML is asked, but only if all else fits.
func (p *planner) fittingCompat(libraries []mountedLibrary) []library {
	for _, l := range libraries {
		name := path.Base(l.file)
		p.driverFiles = append(p.driverFiles, driver.File{Name: name, Soname: l.soname, Is32: l.class == elf.ELFCLASS32})
		if version, ok := strings.CutPrefix(name, "libcuda.so."); ok && l.class == elf.ELFCLASS64 {
			p.DriverVersion = version
		}
	}
	if len(p.placeCompat()) == 0 {
		return nil
	}
	var inventory *nvml.Inventory
	err := onOtherThread(func() error {
		if !p.host.rootless {
			p.beforeProbe = devcgroup.Leave
		}
		d, err := p.host.driverHost(true).Find()
		if err == nil {
			inventory, err = p.recall(d)
		}
		return err
	})
	for _, node := range p.gpuNodes() {
		if err != nil {
			break
		}
		if i := slices.IndexFunc(inventory.GPUs, func(gpu nvml.GPU) bool { return gpu.Minor == node.Minor }); i >= 0 {
			p.GPUs = append(p.GPUs, inventory.GPUs[i])
		} else {
			err = fmt.Errorf("NVML does not list /dev/nvidia%d", node.Minor)
		}
	}
	if err != nil {
		p.warn("compat", "the host's libcuda is used, as the one in %s cannot be checked against the GPUs: %v", compatDir, err)
		return nil
	}
	return p.placeCompat()
}

// linkSonames returns the cache's entries. The links lead where the entries do,
// for an LD_LIBRARY_PATH that names their folder.
func (a *applier) linkSonames(libraries []mountedLibrary, compat []library) []ldcache.Entry {
	var entries []ldcache.Entry
	for _, l := range libraries {
		flags, known := ldcache.Flags(l.machine, l.class)
		if !known {
			continue
		}
		link, target, file := path.Dir(l.file)+"/"+l.soname, path.Base(l.file), l.file
		if i := slices.IndexFunc(compat, func(c library) bool { return c.name == l.soname }); i >= 0 && l.class == elf.ELFCLASS64 {
			target, file = compat[i].compat, compat[i].compat
		}
		// A file of the image's stays, and the cache leads past it.
		info := a.stat(link)
		if a.stat(path.Dir(link)).Place == rootfs.Image && link != l.file && (!info.Exists || info.Size == 0 || a.root.Readlink(link) != "") {
			a.extra("link", a.linkOutside(Link{Path: link, Target: target}))
		}
		if a.sameFile(link, file) {
			file = link
		}
		entries = append(entries, ldcache.Entry{Name: l.soname, Path: file, Flags: flags})
		if bare := strings.TrimSuffix(l.soname, ".1"); slices.Contains(mainLibraries[:], bare) && bare != l.soname {
			entries = append(entries, ldcache.Entry{Name: bare, Path: file, Flags: flags})
		}
	}
	wide, _ := ldcache.Flags(a.driver.Machine, elf.ELFCLASS64)
	for _, c := range compat {
		entries = append(entries, ldcache.Entry{Name: c.name, Path: c.compat, Flags: wide})
	}
	return entries
}

func (p *planner) planForeignCache(entries []ldcache.Entry, dirs []string) error {
	if len(dirs) > 0 || p.exists(foreignConf) {
		p.planLoaderConf(foreignConf, dirs)
	}
	old, bind, err := p.readLoaderFile(loaderCache, maxLoaderCache)
	if err != nil {
		return err
	}
	return p.planMerge(old, bind, entries, nil)
}

func (a *applier) writeForeignLoader() error {
	for _, f := range a.loaderFiles {
		if f.Bind {
			if err := a.mountTmpfs(foreignLoaderDir); err != nil {
				return err
			}
		}
		required := f.Required
		f.Required = f.Bind // With no tmpfs, a failed write cannot fall back on a mount.
		err := a.writeLoaderFile(f)
		if required && err != nil {
			return err
		}
		a.extra("loader-cache", err)
	}
	return nil
}
