package plan

import (
	"errors"

	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/hook/internal/plan/layout"
)

// dataDir, in the driver's directory, holds the driver's other files under their usual paths.
const dataDir = "/files"

// chooseDirs decides which of model.OurDirs hold the report, the driver and the links to it.
func chooseDirs(p *model.Plan, tree *layout.Layout) error {
	free := func(dir string) bool { return tree.Vacant(dir) && (!tree.Image.ReadOnly() || tree.Exists(dir)) }
	switch {
	case tree.Stat("/dev").Place == model.Dev && !tree.Exists(model.DevDir) && !tree.Image.MountsBelow(model.DevDir):
		p.ReportDir = model.DevDir
	case free(model.RootDir):
		p.ReportDir = model.RootDir
	case free(model.SpareDir):
		p.ReportDir = model.SpareDir
	}
	if tree.ReportDir = p.ReportDir; !p.GivesDriver() {
		return nil
	}
	if p.DriverDir = p.ReportDir; free(model.RootDir) {
		p.DriverDir = model.RootDir
	}
	if tree.DriverDir = p.DriverDir; p.DriverDir == "" {
		return model.Refuse("image", errors.New("no place for the driver: the root is read-only, and the spec has no tmpfs at /dev; add one"))
	}
	tree.AliasDir = chooseAliasDir(tree)
	return nil
}

// chooseAliasDir picks the directory under /usr/local that gets links to the
// driver. Its link to dataDir tells one of an earlier start from one that the image has filled.
func chooseAliasDir(tree *layout.Layout) string {
	for _, dir := range []string{model.UsualDir, model.SpareDir} {
		linked := func(name string) bool { return tree.InOurDirs(tree.Image.Readlink(dir + name)) }
		if !tree.Image.ReadOnly() && dir != tree.ReportDir &&
			(tree.Vacant(dir) || tree.Stat(dir).Place == model.Layer && (linked(dataDir) || linked("/"+model.ReportName))) {
			return dir
		}
	}
	return ""
}

// mountOurDirs plans the tmpfs for the report and the one for the driver.
func mountOurDirs(tree *layout.Layout) {
	if dir := tree.ReportDir; dir != "" && dir != tree.DriverDir {
		tree.MountTmpfs(model.Operation{Path: dir, Reserve: true, Reason: "holds the report", OnFailure: model.OnFailure{Warning: "folder"}})
	}
	if dir := tree.DriverDir; dir != "" {
		tree.MountTmpfs(model.Operation{Path: dir, Reserve: true, Reason: "holds the driver", OnFailure: model.OnFailure{Required: true}})
	}
	// Programs that know only this path for the report, where /dev is a volume, still find it.
	if tree.ReportDir == model.RootDir && !tree.Image.ReadOnly() {
		_ = tree.OfferLink(model.SpareDir+"/"+model.ReportName, model.RootDir+"/"+model.ReportName, "the report")
	}
}
