package hook

import (
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/gpuhook/gpuhook/hook/internal/driver"
	"github.com/gpuhook/gpuhook/hook/internal/rootfs"
)

// library is a name by which the loader or a program opens a driver library.
type library struct {
	// name is relative to the library folder.
	name string
	is32 bool
	// compat is the image's file that the name leads to, if that wins.
	compat string
}

func (p *planner) libraryDir(is32 bool) string {
	if is32 {
		return p.DriverDir + "/lib32"
	}
	return p.DriverDir + "/lib64"
}

func (p *planner) pathOf(l library) string { return p.libraryDir(l.is32) + "/" + l.name }

// placeDriver lays the driver's files out in DriverDir, and plans the links
// and loader files by which the container finds them there.
func (p *planner) placeDriver() error {
	libraries := p.placeCompat()
	taken := map[string]bool{}
	for _, l := range libraries {
		taken[p.pathOf(l)] = true
	}
	for _, f := range p.driverFiles {
		switch f.Kind {
		case driver.Library:
			libraries = append(libraries, p.placeLibrary(f, taken)...)
		case driver.Program:
			p.placeProgram(f)
		case driver.Link:
			p.offerOrSkip(f.Path, f.Target, f.Reason)
		default:
			p.placeData(f)
		}
	}
	p.planAliases()
	return p.planLoader(libraries)
}

func (p *planner) addFile(f driver.File, at string) {
	p.Files = append(p.Files, File{Kind: string(f.Kind), Path: at, Source: f.Source, Content: f.Content, Writable: f.Writable, Reason: f.Reason})
}

// offerOrSkip links a file outside our folder. It is no fault if the container
// has its own, but it is one if there can be none.
func (p *planner) offerOrSkip(file, target, reason string) {
	switch err := p.offerLink(file, target, reason); {
	case errors.Is(err, errTaken):
		p.skip("link", "%v", err)
	case err != nil:
		p.warn("link", "%v; use %s", err, target)
	}
}

// placeLibrary returns the names that lead to the library. If the image's
// compat copy has its soname, only those that the copy lacks are added.
func (p *planner) placeLibrary(f driver.File, taken map[string]bool) []library {
	dir := p.libraryDir(f.Is32)
	file := dir + "/" + f.Name
	names := slices.Clone(f.Aliases)
	if f.Soname != "" {
		names = append(names, f.Soname)
		if sub := path.Dir(f.Name); sub != "." {
			names = append(names, sub+"/"+f.Soname)
		}
	}
	var placed []library
	if soname := dir + "/" + f.Soname; taken[soname] {
		p.skip("compat", "%s: the image's compat copy is used", f.Name)
		file = soname
	} else {
		p.addFile(f, file)
		taken[file] = true
		if f.Soname == "" || f.Soname == f.Name || strings.Contains(f.Name, "/") {
			placed = append(placed, library{name: f.Name, is32: f.Is32})
		}
	}
	for _, name := range names {
		if l := (library{name: name, is32: f.Is32}); !taken[p.pathOf(l)] {
			taken[p.pathOf(l)] = true
			up := strings.Repeat("../", strings.Count(name, "/"))
			p.Links = append(p.Links, Link{Path: p.pathOf(l), Target: up + file[len(dir)+1:], Reason: "a name of " + f.Name})
			placed = append(placed, l)
		}
	}
	if f.Path != "" {
		p.offerOrSkip(f.Path, file, f.Reason)
	}
	return placed
}

func (p *planner) placeProgram(f driver.File) {
	file := p.DriverDir + "/bin/" + f.Name
	p.addFile(f, file)
	if f.Path != "" {
		p.offerOrSkip(f.Path, file, f.Reason)
	}
	dirs := p.searchPath("PATH")
	onPath := slices.Contains(dirs, path.Dir(file)) || p.aliasDir != "" && slices.Contains(dirs, p.aliasDir+"/bin")
	// Scripts spell out /usr/bin/nvidia-smi, so that folder is tried first.
	if len(dirs) == 0 || slices.Contains(dirs, "/usr/bin") {
		dirs = slices.Insert(dirs, 0, "/usr/bin")
	}
	for _, dir := range dirs {
		link := path.Join(dir, f.Name)
		if link == f.Path {
			return
		}
		ours := rootfs.Within(dir, p.DriverDir) || p.aliasDir != "" && rootfs.Within(dir, p.aliasDir)
		if !ours && p.stat(dir).IsDir() && p.offerLink(link, file, "puts "+f.Name+" on the PATH") == nil {
			return
		}
	}
	if f.Name == "nvidia-smi" && !onPath && p.exists("/bin/sh") {
		p.warn("link", "no folder on the PATH has room for %s; run %s", f.Name, file)
	}
}

// placeData puts a file in our tmpfs and a link at its usual path, since a
// mount there would leave an empty file in the image.
func (p *planner) placeData(f driver.File) {
	if f.Kind == driver.Folder && p.makeMountPoint(f.Path) {
		p.addFile(f, f.Path)
		return
	}
	ours := p.DriverDir + dataDir
	p.addFile(f, ours+f.Path)
	// A directory named after the driver's version is linked whole. Packages install other files beside it.
	if above, _, versioned := strings.Cut(f.Path, "/"+p.driver.Version+"/"); versioned && p.driver.Version != "" {
		dir := above + "/" + p.driver.Version
		if slices.ContainsFunc(p.Links, func(l Link) bool { return l.Path == dir }) || p.offerLink(dir, ours+dir, f.Reason) == nil {
			return
		}
	}
	link := f.Path
	// Builds and start scripts write OpenCL's vendor file themselves, which a link
	// into our read-only folder would fail. Its loader reads every file in the folder.
	if path.Ext(link) == ".icd" {
		if own := p.stat(link); !own.Exists || own.Size == 0 {
			link = path.Dir(link) + "/gpuhook-" + path.Base(link)
		}
	}
	// Nothing in a container reads the firmware, unless it loads the module itself.
	if err := p.offerLink(link, ours+f.Path, f.Reason); errors.Is(err, errTaken) || err != nil && strings.Contains(f.Path, "/firmware/") {
		p.skip("link", "%v", err)
	} else if err != nil {
		p.warn("link", "%v; use %s", err, ours+f.Path)
	}
}
