package plan

import (
	"path"
	"strings"

	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/hook/internal/plan/layout"
)

// planAliases makes the driver's files reachable in the alias directory. Each has a link of
// its own, in plain directories of the layer, so that a script can still change
// the owner of all of /usr/local, and add files of its own beside ours.
func planAliases(notes *model.Notes, tree *layout.Layout, version string) {
	if tree.AliasDir == "" {
		return
	}
	// The link to it marks the alias directory as ours, so it exists even if no capability brings such a file.
	data := tree.DriverDir + dataDir
	tree.Mkdir(data, *tree.AsRoot(0o755))
	files := []string{data}
	for _, op := range tree.Operations() {
		if op.Role != "" && model.Within(op.Path, tree.DriverDir) && !model.Within(op.Path, data) {
			files = append(files, op.Path)
		}
	}
	// In a new directory every name is free, and need not be looked at.
	fresh := !tree.Exists(tree.AliasDir)
	_, owner := tree.Inherited(tree.AliasDir)
	for _, file := range files {
		alias := tree.AliasDir + file[len(tree.DriverDir):]
		if !fresh {
			if err := tree.ClaimName(alias, file); err != nil {
				notes.Skip("link", "%v", err)
				continue
			}
		}
		directory, _ := tree.Inherited(path.Dir(alias))
		tree.Mkdir(path.Dir(alias), directory)
		op := tree.Link(alias, file, "where CUDA images look for the driver")
		if op.Once = true; !op.AsProcess {
			op.Owner = new(owner.WithMode(0o777))
		}
		tree.Add(op)
	}
	for _, dir := range []string{tree.AliasDir + "/lib64", tree.AliasDir + "/lib32", "/lib/firmware/nvidia"} {
		dropOldDrivers(tree, dir, version)
	}
}

// dropOldDrivers removes our links in a directory that are named after another
// driver version, so that they do not pile up in an image. Links of this
// version stay, as another container on the same rootfs may use them.
func dropOldDrivers(tree *layout.Layout, dir, current string) {
	info := tree.Stat(dir)
	if !info.IsDir() || info.Place != model.Layer {
		return
	}
	const most = 1024
	names, _ := tree.Image.List(dir, most)
	for _, name := range names {
		version := name
		if _, after, ok := strings.Cut(name, ".so."); ok {
			version = after
		}
		if !model.IsDriverVersion(version) || version == current {
			continue
		}
		// One that stays leads nowhere and harms nothing, so a failure gives no warning.
		if file := path.Join(dir, name); tree.InOurDirs(tree.Image.Readlink(file)) && tree.Planned(path.Join(info.Real, name)) == nil {
			tree.Append(model.Operation{Action: model.Remove, Path: file, Reason: "a link to an earlier driver"})
		}
	}
}
