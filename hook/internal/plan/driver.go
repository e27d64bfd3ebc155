package plan

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/hook/internal/plan/layout"
	"github.com/gpuhook/gpuhook/hook/internal/plan/loader"
	"github.com/gpuhook/gpuhook/nvml"
)

// DriverFiles returns the driver's files that a container gets. Each one's reason names the capabilities that bring it.
func DriverFiles(d *model.Driver, p *model.Plan) []model.DriverFile {
	if !p.GivesDriver() {
		return nil
	}
	files := slices.Clone(d.Files)
	if d.Graphics && d.Platform == model.Linux {
		files = append(files, eglProfile(p.GPUs))
	}
	for i := range files {
		f := &files[i]
		names := slices.DeleteFunc(slices.Clone(f.Capabilities), func(name string) bool { return !slices.Contains(p.Request.Capabilities, name) })
		switch {
		case len(names) == 0:
		case f.Reason == model.UsualReason:
			f.Reason = "for " + strings.Join(names, ", ")
		default:
			f.Reason = "for " + strings.Join(names, ", ") + ": " + f.Reason
		}
	}
	return files
}

// eglProfile returns the application profile that keeps EGL from listing GPUs which the container cannot open.
func eglProfile(gpus []nvml.GPU) model.DriverFile {
	var mask uint64
	for _, gpu := range gpus {
		if gpu.Minor >= 0 {
			mask |= 1 << gpu.Minor
		}
	}
	const profile = `{"profiles": [{"name": "gpuhook", "settings": ["EGLVisibleDGPUDevices", %#x]}], ` +
		`"rules": [{"pattern": [], "profile": "gpuhook"}]}` + "\n"
	return model.DriverFile{
		Kind: model.Data, Path: "/etc/nvidia/nvidia-application-profiles-rc.d/10-container.conf",
		Content: fmt.Appendf(nil, profile, mask), Capabilities: []string{"graphics"}, Reason: "limits EGL to the granted GPUs",
	}
}

// planDriver lays the driver's files out in its directory, and plans the links
// and loader files by which the container finds them there.
func planDriver(in Input, p *model.Plan, tree *layout.Layout) error {
	d, notes := in.Facts.Driver, &p.Notes
	ld := NewLoader(tree, notes, d, p.DriverVersion)
	// Nothing of the image's is ever mounted. Our directory is first in the loader cache and
	// on a CUDA image's LD_LIBRARY_PATH, so a link there makes a compat library win.
	libraries := ld.Compat(d, p.GPUs, in.Facts.Settings.ForwardCompat)
	for _, lib := range libraries {
		tree.Add(tree.Link(ld.PathOf(lib), lib.Compat, "the image's compat copy is newer and supports this driver and GPU"))
	}
	for _, f := range DriverFiles(d, p) {
		switch f.Kind {
		case model.Library:
			libraries = append(libraries, placeLibrary(notes, tree, f)...)
		case model.Program:
			placeProgram(notes, tree, f)
		case model.Symlink:
			offerOrWarn(notes, tree, f.Path, f.Target, f.Reason)
		default:
			placeData(notes, tree, f, d.Version)
		}
	}
	planAliases(notes, tree, d.Version)
	if dir := model.DevDir + "/lib64"; tree.Getenv(tritonVariable) == dir && tree.ReportDir == model.DevDir && tree.DriverDir != model.DevDir {
		tree.Add(tree.Link(dir, tree.LibraryDir(false), "for "+tritonVariable))
	}
	if err := ld.Plan(libraries); err != nil {
		return err
	}
	for _, lib := range libraries {
		if !lib.Is32 && slices.Contains(loader.Watched[:], lib.Name) {
			p.Picks = append(p.Picks, ld.Search(lib.Name, true))
		}
	}
	return nil
}

// addFile puts one of the driver's files at a path. Only a library is required.
func addFile(tree *layout.Layout, f model.DriverFile, at string) {
	op := model.Operation{Action: model.Bind, Path: at, Source: f.Source, Access: model.ReadExecute, Role: model.Role(f.Kind), Reason: f.Reason}
	if f.Content != nil {
		op.Action, op.Content, op.Owner, op.Access = model.WriteFile, f.Content, tree.AsRoot(0o644), ""
	} else if f.Writable {
		op.Access = model.ReadWrite
	}
	if op.Required = f.Kind == model.Library; !op.Required {
		op.Warning = "driver-part-missing"
	}
	tree.Add(op)
}

// offerOrWarn links a file outside our directory. It is no fault if the container
// has its own, but it is one if there can be none.
func offerOrWarn(notes *model.Notes, tree *layout.Layout, file, target, reason string) {
	// Nothing in a container reads the firmware, unless it loads the module itself.
	switch err := tree.OfferLink(file, target, reason); {
	case errors.Is(err, layout.ErrTaken), err != nil && strings.Contains(file, "/firmware/"):
		notes.Skip("link", "%v", err)
	case err != nil:
		notes.Warn("link", "%v; use %s", err, target)
	}
}

// placeLibrary returns the names that lead to the library. If the image's
// compat copy has its soname, only those that the copy lacks are added.
func placeLibrary(notes *model.Notes, tree *layout.Layout, f model.DriverFile) (placed []loader.Library) {
	dir := tree.LibraryDir(f.Is32)
	file := dir + "/" + f.Name
	names := slices.Clone(f.Aliases)
	if f.Soname != "" {
		names = append(names, f.Soname)
		if sub := path.Dir(f.Name); sub != "." {
			names = append(names, sub+"/"+f.Soname)
		}
	}
	if soname := dir + "/" + f.Soname; tree.Planned(soname) != nil {
		notes.Skip("compat", "%s: the image's compat copy is used", f.Name)
		file = soname
	} else {
		addFile(tree, f, file)
		if f.Soname == "" || f.Soname == f.Name || strings.Contains(f.Name, "/") {
			placed = append(placed, loader.Library{Name: f.Name, Is32: f.Is32})
		}
	}
	for _, name := range names {
		if link := dir + "/" + name; tree.Planned(link) == nil {
			tree.Add(tree.Link(link, strings.Repeat("../", strings.Count(name, "/"))+file[len(dir)+1:], "a name of "+f.Name))
			placed = append(placed, loader.Library{Name: name, Is32: f.Is32})
		}
	}
	if f.Path != "" {
		offerOrWarn(notes, tree, f.Path, file, f.Reason)
	}
	return placed
}

func placeProgram(notes *model.Notes, tree *layout.Layout, f model.DriverFile) {
	file := tree.DriverDir + "/bin/" + f.Name
	addFile(tree, f, file)
	if f.Path != "" {
		offerOrWarn(notes, tree, f.Path, file, f.Reason)
	}
	dirs := tree.SearchPath("PATH")
	onPath := slices.Contains(dirs, path.Dir(file)) || tree.AliasDir != "" && slices.Contains(dirs, tree.AliasDir+"/bin")
	// Scripts spell out /usr/bin/nvidia-smi, so that directory is tried first.
	if len(dirs) == 0 || slices.Contains(dirs, "/usr/bin") {
		dirs = slices.Insert(dirs, 0, "/usr/bin")
	}
	for _, dir := range dirs {
		link := path.Join(dir, f.Name)
		if link == f.Path {
			return
		}
		ours := model.Within(dir, tree.DriverDir) || model.Within(dir, tree.AliasDir)
		if !ours && tree.Stat(dir).IsDir() && tree.OfferLink(link, file, "puts "+f.Name+" on the PATH") == nil {
			return
		}
	}
	if f.Name == "nvidia-smi" && !onPath && tree.Exists("/bin/sh") {
		notes.Warn("link", "no folder on the PATH has room for %s; run %s", f.Name, file)
	}
}

// placeData puts a file in our tmpfs and a link at its usual path, since a
// mount there would leave an empty file in the image.
func placeData(notes *model.Notes, tree *layout.Layout, f model.DriverFile, version string) {
	if f.Kind == model.Directory && tree.MakeRoomToMount(f.Path) {
		tree.Mkdir(f.Path, *tree.AsRoot(0o755))
		addFile(tree, f, f.Path)
		return
	}
	ours := tree.DriverDir + dataDir
	addFile(tree, f, ours+f.Path)
	// A directory named after the driver's version is linked whole. Packages install other files beside it.
	if above, _, versioned := strings.Cut(f.Path, "/"+version+"/"); versioned && version != "" {
		dir := above + "/" + version
		if tree.Planned(dir) != nil || tree.OfferLink(dir, ours+dir, f.Reason) == nil {
			return
		}
	}
	link := f.Path
	// Builds and start scripts write OpenCL's vendor file themselves, which a link
	// into our read-only directory would fail. Its loader reads every file in the directory.
	if path.Ext(link) == ".icd" {
		if own := tree.Stat(link); !own.Exists || own.Size == 0 {
			link = path.Dir(link) + "/gpuhook-" + path.Base(link)
		}
	}
	offerOrWarn(notes, tree, link, ours+f.Path, f.Reason)
}
