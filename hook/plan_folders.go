package hook

import (
	"errors"
	"fmt"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/hook/internal/rootfs"
)

// The directories that are ours in a container.
const (
	// rootDir holds the driver's read-only mounts. Scripts change the owner or
	// mode of whole trees such as /usr/local, so it is in none of them. Nor is it
	// in /dev, which a sandbox inside the container replaces.
	rootDir = "/.gpuhook"
	// devDir needs no write to the root.
	devDir = "/dev/gpuhook"
	// usualDir is on the PATH and LD_LIBRARY_PATH of CUDA images. It gets links
	// to the driver, or if the container has files of its own there, spareDir does.
	usualDir = "/usr/local/nvidia"
	spareDir = "/usr/local/gpuhook"
)

// ourFolders lists where a running container can have a tmpfs of ours. One that
// was started by an earlier release has it under /usr/local.
var ourFolders = [...]string{devDir, rootDir, spareDir, usualDir}

// inOurFolders recognises the links and loader cache entries of an earlier
// start. Other tools use usualDir too, so that counts only while a mount of ours hides it.
func (p *planner) inOurFolders(file string) bool {
	return rootfs.Within(file, rootDir) || rootfs.Within(file, devDir) || rootfs.Within(file, spareDir) ||
		p.DriverDir == usualDir && rootfs.Within(file, usualDir)
}

func (p *planner) chooseFolders() {
	free := func(dir string) bool { return p.vacant(dir) && (!p.root.ReadOnly || p.exists(dir)) }
	switch {
	case p.stat("/dev").Place == rootfs.Dev && !p.exists(devDir) && !p.root.MountsBelow(devDir):
		p.reportDir = devDir
	case free(rootDir):
		p.reportDir = rootDir
	case free(spareDir):
		p.reportDir = spareDir
	}
	if p.driver == nil {
		return
	}
	if p.DriverDir = p.reportDir; free(rootDir) {
		p.DriverDir = rootDir
	}
	p.chooseAliasDir()
}

// vacant reports whether a mount on a folder of the image would hide nothing.
func (p *planner) vacant(dir string) bool {
	info := p.stat(dir)
	switch {
	case info.Place != rootfs.Image || info.Mode&unix.S_IFMT != unix.S_IFDIR || dir == "/":
		return false
	case info.Exists:
		return p.root.Empty(dir)
	default:
		return !p.root.MountsBelow(dir) && !p.dangles(dir, info)
	}
}

// dangles reports whether a path is missing because of a link to nothing.
func (p *planner) dangles(file string, info rootfs.Info) bool {
	for path.Dir(file) != info.Path && file != "/" {
		file = path.Dir(file)
	}
	return p.root.Readlink(file) != ""
}

// makeRoom reports whether files can be created in a folder of the image. On a
// read-only mount that takes a tmpfs, which it plans if that would hide nothing.
func (p *planner) makeRoom(dir string) bool {
	info := p.stat(dir)
	switch {
	case info.Place != rootfs.Image || info.Mode&unix.S_IFMT != unix.S_IFDIR:
		return false
	case !info.Exists && p.dangles(dir, info):
		return false
	case !p.root.ReadOnly || slices.Contains(p.covered, info.Path):
		return true
	case p.vacant(info.Path):
		p.covered = append(p.covered, info.Path)
		return true
	}
	return false
}

// makeMountPoint reports whether a folder can be mounted on without hiding anything.
func (p *planner) makeMountPoint(dir string) bool {
	return p.vacant(dir) && (p.exists(dir) || p.makeRoom(path.Dir(dir)))
}

// offerLink plans a link outside our folders, if the name is free. It is free
// if it holds nothing, a link of ours, or what NVIDIA's toolkit leaves behind:
// an empty file, or a link to one or to nothing.
func (p *planner) offerLink(file, target, reason string) error {
	link := Link{Path: file, Target: target, Reason: reason}
	old := p.root.Readlink(file)
	if old == target {
		p.Links = append(p.Links, link)
		return nil
	}
	info := p.stat(file)
	leftover := info.IsRegular() && info.Size == 0 && info.Place == rootfs.Image
	switch {
	case info.Exists && !leftover && !p.inOurFolders(old):
		return fmt.Errorf("%s %w", file, errTaken)
	case info.Place == rootfs.Scratch && !info.ReadOnly:
	case info.Place != rootfs.Image && old == "":
		return fmt.Errorf("%s is in a volume, or cannot be reached", file)
	case !p.makeRoom(path.Dir(file)):
		return fmt.Errorf("%s is on a read-only mount, or its folder cannot be made", file)
	}
	p.Links = append(p.Links, link)
	return nil
}

var errTaken = errors.New("is the container's own")
