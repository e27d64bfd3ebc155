package loader

import (
	"bytes"
	"cmp"
	"debug/elf"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/gpuhook/gpuhook/hook/internal/elffile"
	"github.com/gpuhook/gpuhook/hook/internal/ldcache"
	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/hook/internal/plan/layout"
)

const (
	// foreignDir is a tmpfs for loader files that are bound elsewhere. It is not one
	// of model.OurDirs, so it does not mark the container as prepared.
	foreignDir = "/dev/gpuhook-loader"
	// foreignConf sorts just after ourConf, and so before an image's own files.
	foreignConf = "/etc/ld.so.conf.d/0-gpuhook_cdi.conf"
	// maxMountedFiles bounds the files that are read in one mounted directory.
	maxMountedFiles = 1024
)

// MountedDriver describes the libraries that someone else's CDI spec has mounted in
// some directories. Each has its Path in the container. It passes over the image's files
// in the same directories, which may be an old driver or the empty leftovers of one.
// The driver has no Machine if there is no 64-bit library.
func MountedDriver(t *layout.Layout, notes *model.Notes, dirs []string) *model.Driver {
	d := &model.Driver{Platform: model.Linux}
	for _, dir := range dirs {
		for _, name := range mountedNames(t, dir) {
			lib := model.DriverFile{Kind: model.Library, Name: name, Path: path.Join(dir, name), Soname: name}
			if !strings.Contains(name, ".so") || t.Stat(lib.Path).Place != model.Volume {
				continue
			}
			var machine elf.Machine
			if err := t.ReadELF(lib.Path, func(f *elffile.File) error {
				dynamic, err := f.Dynamic()
				// The name becomes a link's, so it must be a library's.
				if strings.Contains(dynamic.Soname, ".so") {
					lib.Soname = dynamic.Soname
				}
				machine, lib.Is32 = f.Machine, f.Class == elf.ELFCLASS32
				return err
			}); err != nil {
				notes.Warn("loader-cache", "%v", err)
				continue
			}
			if lib.Is32 && machine != t.HostArchitecture().For(true).Machine {
				continue // It is for x32, or for another machine.
			}
			if slices.ContainsFunc(d.Files, func(other model.DriverFile) bool {
				return other.Soname == lib.Soname && other.Is32 == lib.Is32 && path.Dir(other.Path) == path.Dir(lib.Path)
			}) || !lib.Is32 && machine != cmp.Or(d.Machine, machine) {
				continue
			}
			if d.Files = append(d.Files, lib); !lib.Is32 {
				d.Machine = machine
			}
			if version, ok := strings.CutPrefix(name, "libcuda.so."); ok && !lib.Is32 {
				d.Version = version
			}
		}
	}
	return d
}

// mountedNames returns the names that may be mounts in a directory. A versioned file comes before any link to it.
func mountedNames(t *layout.Layout, dir string) (names []string) {
	if t.Stat(dir).Place == model.Volume {
		names, _ = t.Image.List(dir, maxMountedFiles)
	}
	for _, m := range t.Bundle.Config.Mounts {
		if file := path.Join("/", m.Destination); t.SameFile(path.Dir(file), dir) {
			names = append(names, path.Base(file))
		}
	}
	slices.Sort(names)
	slices.Reverse(names)
	return slices.Compact(names)
}

// PlanMounted does what ldconfig would for a MountedDriver: it links the sonames and lists
// them in the cache, ahead of the image's own. cacheIsOurs is set if an earlier hook has bound such a cache.
func (l Loader) PlanMounted(d *model.Driver, libraryDirs []string, compat []Library, cacheIsOurs bool) error {
	t := l.Tree
	t.DriverDir = foreignDir
	var dirs []string
	if len(compat) > 0 {
		dirs = []string{path.Dir(compat[0].Compat)}
	}
	// Listing the system directory first would change what other names resolve to.
	system := l.systemDir(l.Arch)
	for _, dir := range libraryDirs {
		if !t.SameFile(dir, system) && !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	entries := l.linkSonames(d.Files, compat)

	// The loader searches the system directory by itself, so there a failure is only a warning.
	onFailure := model.OnFailure{Required: true, Context: untold}
	first := d.Files[slices.IndexFunc(d.Files, func(f model.DriverFile) bool { return !f.Is32 })]
	if t.SameFile(path.Dir(first.Path), system) && l.leadsToFile(system+"/"+first.Soname) {
		onFailure = model.OnFailure{Warning: "loader-cache", Advice: "; `ldconfig -p` will not list the driver"}
	}
	var err error
	switch {
	case t.Platform().Musl:
		l.Notes.Warn("musl", "the image uses musl, but NVIDIA's driver needs glibc; use a glibc image")
		listed, _ := t.Image.ReadFile(t.Platform().Arch.MuslPathFile(), layout.MaxTextFile)
		if dirs = slices.DeleteFunc(dirs, func(dir string) bool { return bytes.Contains(listed, []byte(dir+"\n")) }); len(dirs) > 0 {
			err = l.planMuslPath(dirs, onFailure)
		}
	case !cacheIsOurs:
		if len(dirs) > 0 || t.Exists(foreignConf) {
			l.planConf(foreignConf, dirs)
		}
		err = l.planCache(entries, nil, onFailure)
	}
	if err != nil && onFailure.Required {
		return fmt.Errorf("%s%w", untold, err)
	}
	if err != nil {
		l.Notes.Warn("loader-cache", "%v%s", err, onFailure.Advice)
	}
	return nil
}

// leadsToFile reports whether a name will lead to a file. On a read-only mount the links that are planned will fail.
func (l Loader) leadsToFile(name string) bool {
	return l.Tree.Exists(name) || !l.Tree.Image.ReadOnly() && l.Tree.Exists(l.Tree.Follow(name))
}

// linkSonames returns the cache's entries. The links lead where the entries do,
// for an LD_LIBRARY_PATH that names their directory.
func (l Loader) linkSonames(files []model.DriverFile, compat []Library) (entries []ldcache.Entry) {
	t := l.Tree
	wide, _ := ldcache.Flags(l.Arch.Machine)
	for _, f := range files {
		flags, known := ldcache.Flags(l.Arch.For(f.Is32).Machine)
		if !known {
			continue
		}
		link, target, file := path.Dir(f.Path)+"/"+f.Soname, f.Name, f.Path
		if i := slices.IndexFunc(compat, func(c Library) bool { return c.Name == f.Soname }); i >= 0 && !f.Is32 {
			target, file = compat[i].Compat, compat[i].Compat
		}
		// A file of the image's stays, and the cache leads past it.
		info, listed := t.Stat(link), t.SameFile(link, file)
		if t.Stat(path.Dir(link)).Place == model.Layer && link != f.Path && (!info.Exists || info.Size == 0 || t.Image.Readlink(link) != "") {
			op := t.Link(link, target, "a name of "+f.Name)
			// The cache depends on the link only if nothing that we can see would keep it from being made.
			// In a user namespace, even root may be unable to write the directory.
			writable := t.IDs.OwnUIDs == nil || t.Permits(t.Stat(path.Dir(link)), model.Write|model.Search)
			if writable && !t.Image.ReadOnly() && info.Place == model.Layer {
				op.Required, op.Context, listed = true, untold, true
			}
			t.Add(op)
		}
		if listed {
			file = link
		}
		entries = append(entries, ldcache.Entry{Name: f.Soname, Path: file, Flags: flags})
		if bare := strings.TrimSuffix(f.Soname, ".1"); slices.Contains(mainLibraries[:], bare) && bare != f.Soname {
			entries = append(entries, ldcache.Entry{Name: bare, Path: file, Flags: flags})
		}
	}
	for _, c := range compat {
		entries = append(entries, ldcache.Entry{Name: c.Name, Path: c.Compat, Flags: wide})
	}
	return entries
}
