package driver

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"

	securejoin "github.com/cyphar/filepath-securejoin"

	"github.com/gpuhook/gpuhook/hook/internal/model"
)

// implied adds the capabilities that others build on.
func implied(capabilities []string) []string {
	all := slices.Clone(capabilities)
	if slices.Contains(all, video) {
		all = append(all, compute)
	}
	if slices.Contains(all, display) {
		all = append(all, graphics)
	}
	return all
}

// HasGraphics reports whether some capabilities bring EGL and Vulkan.
func HasGraphics(capabilities []string) bool { return slices.Contains(implied(capabilities), graphics) }

func overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(name string) bool { return slices.Contains(b, name) })
}

func comesWith(f File, capabilities []string) bool {
	return overlap(f.Capabilities, capabilities) && (!f.Is32 || slices.Contains(capabilities, compat32))
}

// Select returns what a container with these capabilities gets, and what it
// does not. Sockets come and go with their daemons, so they are looked for now.
func (d *Driver) Select(capabilities []string) ([]File, []model.Skip) {
	capabilities = implied(capabilities)
	wants32, has32 := slices.Contains(capabilities, compat32), false
	files := make([]File, 0, len(d.Files))
	var skipped []model.Skip
	for _, f := range d.Files {
		has32 = has32 || f.Is32
		if comesWith(f, capabilities) {
			files = append(files, f)
		}
	}
	for _, s := range d.Skipped {
		if overlap(s.Capabilities, capabilities) {
			skipped = append(skipped, s)
		}
	}
	if wants32 && !has32 {
		skipped = append(skipped, model.Skip{Name: "32-bit libraries", Reason: "not installed on the host", Capabilities: []string{compat32}})
	}

	for _, f := range []File{
		{Kind: model.Socket, Path: "/var/run/nvidia-persistenced/socket", Writable: true, Capabilities: []string{utility}, Reason: "the persistence daemon"},
		{Kind: model.Socket, Path: "/var/run/nvidia-fabricmanager/socket", Writable: true, Capabilities: []string{utility}, Reason: "the fabric manager"},
		{Kind: model.Directory, Path: "/tmp/nvidia-mps", Writable: true, Capabilities: []string{compute}, Reason: "the MPS daemon's pipes"},
		{Kind: model.Data, Path: "/etc/cufile.json", Capabilities: []string{GDS}, Reason: "GPUDirect Storage"},
		{Kind: model.Directory, Path: "/run/udev", Capabilities: []string{GDS}, Reason: "GPUDirect Storage"},
	} {
		if !overlap(f.Capabilities, capabilities) {
			continue
		}
		var err error
		if f.Source, err = d.locate(f); err != nil {
			skipped = append(skipped, model.Skip{Name: f.Path, Reason: err.Error(), Capabilities: f.Capabilities, Warn: true})
		} else if f.Source != "" {
			files = append(files, f)
		}
	}
	return files, skipped
}

// locate returns the host path of f under the driver's root or the system's,
// or "" if neither has it.
func (d *Driver) locate(f File) (string, error) {
	for _, root := range slices.Compact([]string{d.Root, d.host.onSystem()}) {
		// Others than root can write where the daemons' files are. A link
		// there must not get some other part of the host mounted.
		fixed, last := f.Path, ""
		if f.Writable {
			fixed, last = path.Split(f.Path)
		}
		source, err := securejoin.SecureJoin(root, fixed)
		if err != nil {
			continue
		}
		source = path.Join(source, last)
		info, err := os.Lstat(source)
		if err != nil {
			continue
		}
		want := map[model.Kind]fs.FileMode{model.Socket: fs.ModeSocket, model.Directory: fs.ModeDir}[f.Kind]
		if info.Mode().Type() != want {
			return "", fmt.Errorf("the host's %s has the wrong type (%v); remove it", source, info.Mode())
		}
		// In /tmp, an entry's owner could swap it for a link after this check.
		if f.Kind == model.Directory && f.Writable && int(owner(info)) != os.Geteuid() {
			if parent, err := os.Stat(path.Dir(source)); err != nil || owner(parent) != owner(info) {
				return "", fmt.Errorf("it belongs to user %d; run the MPS daemon as root, or mount the folder yourself", owner(info))
			}
		}
		return source, nil
	}
	return "", nil
}
