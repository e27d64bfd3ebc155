package hook

import (
	"cmp"
	"errors"
	"path"
	"strings"

	"github.com/gpuhook/gpuhook/hook/internal/devcgroup"
	"github.com/gpuhook/gpuhook/hook/internal/driver"
	"github.com/gpuhook/gpuhook/hook/internal/rootfs"
)

// ourTmpfsSize leaves room for the largest loader cache. Only what is written takes memory.
const ourTmpfsSize = 2 * maxLoaderCache

// applier carries out a plan. It decides nothing, except that a failure in
// what the driver needs stops the start, and any other becomes a warning.
type applier struct {
	*planner
	// dirs holds each tmpfs that we mounted, and the folders opened in them.
	dirs map[string]*rootfs.Dir
	// mounted lists each tmpfs that is made read-only at the end.
	mounted []string
	// unsafe is a failure in an extra that still has to stop the start.
	unsafe error
}

func (p *planner) newApplier() *applier {
	return &applier{planner: p, dirs: map[string]*rootfs.Dir{}}
}

// apply carries out the plan. granted returns once the device cgroup is open.
func (p *planner) apply(granted func() error) error {
	a := p.newApplier()
	defer a.close()
	err := a.applyFiles()
	switch cgroupErr := granted(); {
	case err != nil:
		return err
	case errors.Is(cgroupErr, devcgroup.ErrNotPersistent):
		a.warn("systemd", "%v", cgroupErr)
	case cgroupErr != nil:
		return cgroupErr
	}
	a.lap("cgroup")
	// Nothing refuses the start from here on, so a refused one leaves no shared cache on the host.
	a.createCaches()
	a.lap("caches")
	if dir := a.dirs[a.reportDir]; dir != nil {
		a.extra("report", dir.WriteFile(reportName, a.report()))
	}
	defer a.lap("report")
	return a.seal()
}

// seal ends the work, and says whether the container may start.
func (a *applier) seal() error {
	for _, dir := range a.mounted {
		if err := a.dirs[dir].Seal(); err != nil {
			return err
		}
	}
	return a.unsafe
}

func (a *applier) close() {
	for _, dir := range a.dirs {
		dir.Close()
	}
}

func (a *applier) applyFiles() error {
	for _, dir := range append([]string{a.reportDir, a.DriverDir}, a.covered...) {
		if err := a.mountTmpfs(dir); err != nil && a.driver != nil && dir == a.DriverDir {
			return err
		} else if err != nil {
			a.extra("folder", err)
		}
	}
	if err := a.createNodes(); err != nil {
		return err
	}
	// A link leads there even if no capability brings such a file.
	if a.aliasDir != "" {
		a.extra("link", a.inFolderOf(a.DriverDir+dataDir+"/name", func(*rootfs.Dir, string) error { return nil }))
	}
	for _, f := range a.Files {
		if f.Kind == kindHeaders && a.headerCopy != nil {
			continue
		}
		switch err := a.bindFile(f); {
		case f.Kind == string(driver.Library) && err != nil:
			return err
		case f.Kind == kindHeaders:
			a.extra("nvtx", err)
		default:
			a.extra("driver-part-missing", err)
		}
	}
	a.lap("mounts")
	if err := a.createLinks(); err != nil {
		return err
	}
	for _, f := range a.loaderFiles {
		if err := a.writeLoaderFile(f); err != nil && f.Required {
			return err
		} else if err != nil {
			a.extra("loader-cache", err)
		}
	}
	a.lap("links")
	if a.headerCopy != nil {
		a.extra("nvtx", a.asOwnerOf(headerDir, a.copyHeaders))
		a.lap("headers")
	}
	if a.driver != nil {
		a.extra("proc", a.maskProc())
	}
	return nil
}

func (a *applier) createLinks() error {
	for _, file := range a.outdated {
		// One that stays leads nowhere, and harms nothing.
		_ = a.inFolderOf(file, (*rootfs.Dir).Remove)
	}
	var aliases []Link
	for _, l := range a.Links {
		switch {
		case a.inDriverDir(l.Path):
			if err := a.inFolderOf(l.Path, l.create); err != nil {
				return err
			}
		case l.Reason == aliasReason:
			aliases = append(aliases, l)
		default:
			a.extra("link", a.linkOutside(l))
		}
	}
	if len(aliases) == 0 {
		return nil
	}
	a.extra("link", a.asOwnerOf(a.aliasDir, func() (first error) {
		// On a full disk, one warning stands for all of them.
		for _, l := range aliases {
			first = cmp.Or(first, a.inInheritedFolderOf(l.Path, l.create))
		}
		return first
	}))
	return nil
}

func (l Link) create(dir *rootfs.Dir, name string) error { return dir.Link(name, l.Target) }

// asOwnerOf gives what f creates to the owner of a directory, or of the nearest
// one above it. An image that has given /usr/local to a user expects to find all of it so.
func (a *applier) asOwnerOf(dir string, f func() error) error {
	if info := a.stat(dir); info.Place == rootfs.Image && a.ids.maps(info.UID, info.GID) {
		return a.root.AsOwner(info.UID, info.GID, f)
	}
	return f()
}

// extra turns a failure into a warning.
func (a *applier) extra(code string, err error) {
	if errors.Is(err, rootfs.ErrUnrestricted) {
		a.unsafe = err
	} else if err != nil {
		a.warn(code, "%.400s", err.Error())
	}
}

func (a *applier) mountTmpfs(dir string) error {
	if dir == "" || a.dirs[dir] != nil {
		return nil
	}
	mounted, err := a.root.MountTmpfs(dir, ourTmpfsSize)
	if err != nil {
		return err
	}
	if dir == a.reportDir || dir == a.DriverDir {
		mounted.Reserve()
	}
	a.dirs[dir], a.mounted = mounted, append(a.mounted, dir)
	return nil
}

func (a *applier) inDriverDir(file string) bool {
	return a.DriverDir != "" && rootfs.Within(file, a.DriverDir)
}

// inFolderOf calls f with a file's folder, which it creates, and its name. In
// DriverDir it walks from the tmpfs's own descriptor, and not from the root.
func (a *applier) inFolderOf(file string, f func(dir *rootfs.Dir, name string) error) (err error) {
	parent := path.Dir(file)
	dir := a.dirs[parent]
	switch {
	case dir != nil:
	case a.inDriverDir(parent):
		if dir, err = a.dirs[a.DriverDir].Sub(strings.Split(parent[len(a.DriverDir)+1:], "/")...); err != nil {
			return err
		}
		a.dirs[parent] = dir
	default:
		if dir, err = a.root.MkdirAll(parent); err != nil {
			return err
		}
		defer dir.Close()
	}
	return f(dir, path.Base(file))
}

// inInheritedFolderOf is inFolderOf for a directory of the image that is made like
// the one above it. It gets many files, so it is opened once.
func (a *applier) inInheritedFolderOf(file string, f func(dir *rootfs.Dir, name string) error) error {
	if parent := path.Dir(file); a.dirs[parent] == nil {
		if err := a.root.MkdirLikeParent(parent, a.ids.maps, false); err != nil {
			return err
		}
		dir, err := a.root.MkdirAll(parent)
		if err != nil {
			return err
		}
		a.dirs[parent] = dir
	}
	return a.inFolderOf(file, f)
}

func (a *applier) bindFile(f File) error {
	return a.inFolderOf(f.Path, func(dir *rootfs.Dir, name string) error {
		switch {
		case f.Content != nil:
			return dir.WriteFile(name, f.Content)
		case f.Writable:
			return dir.Bind(name, f.Source, rootfs.ReadWrite)
		default:
			return dir.Bind(name, f.Source, rootfs.ReadExecute)
		}
	})
}

func (a *applier) linkOutside(l Link) error {
	if a.root.Readlink(l.Path) == l.Target {
		return nil
	}
	return a.root.Link(l.Path, l.Target)
}

func (a *applier) writeLoaderFile(f loaderFile) error {
	return a.inFolderOf(f.Path, func(dir *rootfs.Dir, name string) error {
		var unwritten error
		if !f.Bind {
			// On a full disk, a mount still gets the driver found.
			if unwritten = dir.WriteFile(name, f.Content); unwritten == nil || !f.Required {
				return unwritten
			}
		}
		ours := a.dirs[a.DriverDir]
		err := ours.WriteFile(name, f.Content)
		if err == nil {
			err = dir.BindFrom(name, ours, name, rootfs.ReadExecute)
		}
		if unwritten != nil && err != nil {
			return unwritten
		}
		a.extra("loader-cache", unwritten)
		return err
	})
}
