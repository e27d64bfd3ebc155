package hook

import (
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/gpuhook/gpuhook/hook/internal/driver"
	"github.com/gpuhook/gpuhook/hook/internal/rootfs"
)

// createNodes makes the nodes that the runtime has not.
func (a *applier) createNodes() error {
	// A tmpfs of a user namespace holds no usable node, so the host's are bound.
	bind := a.host.rootless || a.ids.mapped()
	// A path into a mount is walked name by name, so /dev is opened once.
	if len(a.Nodes) > 0 && a.stat("/dev").Place == rootfs.Dev {
		if dev, err := a.root.MkdirAll("/dev"); err == nil {
			a.dirs["/dev"] = dev
		}
	}
	for _, n := range a.Nodes {
		if a.ids.mapped() && n.Mode&0o004 == 0 {
			a.warn("node-mode", "%s has mode %04o, so a container in a user namespace may be unable to open it; make it 0666 on the host", n.HostPath, n.Mode)
		}
		if bind && a.exists(n.Path) {
			continue
		}
		err := a.inFolderOf(n.Path, func(dir *rootfs.Dir, name string) error {
			if bind {
				return dir.Bind(name, n.HostPath, rootfs.UseDevice)
			}
			return dir.Mknod(name, rootfs.Device{Major: n.Major, Minor: n.Minor, Mode: n.Mode, UID: n.UID, GID: n.GID})
		})
		if err == nil {
			continue
		}
		// What the user mounted there stays.
		if info := a.stat(n.Path); !info.Exists || info.Place.Own() {
			return err
		}
	}
	for _, n := range a.Nodes {
		for _, link := range n.Links {
			if !a.exists(link) {
				a.extra("link", a.root.Link(link, n.Path))
			}
		}
	}
	a.lap("devices")
	return nil
}

// mayMaskProc reports whether we may mount under /proc. With any mount there, the
// kernel refuses a new procfs in a nested user namespace, which sandboxes and
// rootless engines need. Where the spec masks a path, they cannot have one anyway.
func (p *planner) mayMaskProc() bool {
	return p.host.Settings.Devices.MaskProc && slices.ContainsFunc(p.bundle.Config.Linux.MaskedPaths, func(file string) bool {
		return rootfs.Within(path.Join("/", file), "/proc")
	})
}

// maskProc hides the other GPUs under /proc/driver/nvidia.
func (a *applier) maskProc() error {
	// The host's folder is read only if the container has one to mask.
	if !a.mayMaskProc() || !a.exists("/proc/driver/nvidia") {
		return nil
	}
	files, err := driver.ProcMask(a.nodeRequest)
	if err != nil || len(files) == 0 {
		return err
	}
	mask, err := a.root.MaskProcDriver()
	if err != nil || mask == nil {
		return err
	}
	defer mask.Close()
	for _, f := range files {
		parts := strings.Split(f.Path, "/")
		name := parts[len(parts)-1]
		dir, err := mask.Sub(parts[:len(parts)-1]...)
		if err != nil {
			return errors.Join(err, mask.Seal())
		}
		if f.Source != "" {
			err = dir.Bind(name, f.Source, rootfs.ReadExecute)
		} else {
			err = dir.WriteFile(name, f.Content)
		}
		dir.Close()
		a.extra("proc", err)
	}
	return mask.Seal()
}
