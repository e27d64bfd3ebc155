package hook

import (
	"path"
	"slices"
	"strings"

	"github.com/gpuhook/gpuhook/hook/internal/driver"
	"github.com/gpuhook/gpuhook/hook/internal/rootfs"
)

// dataDir, in DriverDir, holds the driver's other files under their usual paths.
const dataDir = "/files"

// chooseAliasDir picks the directory under /usr/local that gets links to the
// driver. Its link to dataDir tells one of an earlier start from one that the image has filled.
func (p *planner) chooseAliasDir() {
	if p.root.ReadOnly {
		return
	}
	for _, dir := range []string{usualDir, spareDir} {
		linked := func(name string) bool { return p.inOurFolders(p.root.Readlink(dir + name)) }
		if dir != p.reportDir && (p.vacant(dir) || p.stat(dir).Place == rootfs.Image && (linked(dataDir) || linked("/"+reportName))) {
			p.aliasDir = dir
			return
		}
	}
}

// planAliases makes the driver's files reachable in aliasDir. Each has a link of
// its own, in plain directories of the layer, so that a script can still change
// the owner of all of /usr/local, and add files of its own beside ours.
func (p *planner) planAliases() {
	if p.aliasDir == "" {
		return
	}
	files := []string{p.DriverDir + dataDir}
	for _, f := range p.Files {
		files = append(files, f.Path)
	}
	for _, l := range p.Links {
		files = append(files, l.Path)
	}
	// In a new directory every name is free, and need not be looked at.
	fresh := !p.exists(p.aliasDir)
	for _, file := range files {
		name, ours := strings.CutPrefix(file, p.DriverDir+"/")
		switch {
		case !ours || strings.HasPrefix(file, p.DriverDir+dataDir+"/"):
		case fresh:
			p.Links = append(p.Links, Link{Path: p.aliasDir + "/" + name, Target: file, Reason: aliasReason})
		default:
			if err := p.offerLink(p.aliasDir+"/"+name, file, aliasReason); err != nil {
				p.skip("link", "%v", err)
			}
		}
	}
	for _, dir := range []string{p.aliasDir + "/lib64", p.aliasDir + "/lib32", "/lib/firmware/nvidia"} {
		p.dropOldDrivers(dir)
	}
}

const aliasReason = "where CUDA images look for the driver"

// dropOldDrivers plans to remove our links in a directory that are named after
// another driver version, so that they do not pile up in an image. Links of
// this version stay, as another container on the same rootfs may use them.
func (p *planner) dropOldDrivers(dir string) {
	if info := p.stat(dir); !info.IsDir() || info.Place != rootfs.Image || p.root.ReadOnly {
		return
	}
	const most = 1024
	names, _ := p.root.List(dir, most)
	for _, name := range names {
		version := name
		if _, after, ok := strings.Cut(name, ".so."); ok {
			version = after
		}
		if !driver.IsVersion(version) || version == p.driver.Version {
			continue
		}
		file := path.Join(dir, name)
		if p.inOurFolders(p.root.Readlink(file)) && !slices.ContainsFunc(p.Links, func(l Link) bool { return l.Path == file }) {
			p.outdated = append(p.outdated, file)
		}
	}
}
