package driver

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"

	securejoin "github.com/cyphar/filepath-securejoin"

	"github.com/gpuhook/gpuhook/nvml"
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

func overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(name string) bool { return slices.Contains(b, name) })
}

func (f File) comesWith(capabilities []string) bool {
	return overlap(f.Capabilities, capabilities) && (!f.Is32 || slices.Contains(capabilities, compat32))
}

// Select returns what a container with these capabilities gets, and what it
// does not. Sockets come and go with their daemons, so they are looked for now.
func (d *Driver) Select(capabilities []string) ([]File, []Skip) {
	capabilities = implied(capabilities)
	wants32, has32 := slices.Contains(capabilities, compat32), false
	files := make([]File, 0, len(d.Files))
	var skipped []Skip
	for _, f := range d.Files {
		has32 = has32 || f.Is32
		if f.comesWith(capabilities) {
			files = append(files, f)
		}
	}
	for _, s := range d.Skipped {
		if overlap(s.Capabilities, capabilities) {
			skipped = append(skipped, s)
		}
	}
	if wants32 && !has32 {
		skipped = append(skipped, Skip{Name: "32-bit libraries", Reason: "not installed on the host", Capabilities: []string{compat32}})
	}

	for _, f := range []File{
		{Kind: Socket, Path: "/var/run/nvidia-persistenced/socket", Writable: true, Capabilities: []string{utility}, Reason: "the persistence daemon"},
		{Kind: Socket, Path: "/var/run/nvidia-fabricmanager/socket", Writable: true, Capabilities: []string{utility}, Reason: "the fabric manager"},
		{Kind: Folder, Path: "/tmp/nvidia-mps", Writable: true, Capabilities: []string{compute}, Reason: "the MPS daemon's pipes"},
		{Kind: Data, Path: "/etc/cufile.json", Capabilities: []string{GDS}, Reason: "GPUDirect Storage"},
		{Kind: Folder, Path: "/run/udev", Capabilities: []string{GDS}, Reason: "GPUDirect Storage"},
	} {
		if !overlap(f.Capabilities, capabilities) {
			continue
		}
		var err error
		if f.Source, err = d.locate(f); err != nil {
			skipped = append(skipped, Skip{Name: f.Path, Reason: err.Error(), Capabilities: f.Capabilities, Warn: true})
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
		want := map[Kind]fs.FileMode{Socket: fs.ModeSocket, Folder: fs.ModeDir}[f.Kind]
		if info.Mode().Type() != want {
			return "", fmt.Errorf("the host's %s has the wrong type (%v); remove it", source, info.Mode())
		}
		// In /tmp, an entry's owner could swap it for a link after this check.
		if f.Kind == Folder && f.Writable && int(owner(info)) != os.Geteuid() {
			if parent, err := os.Stat(path.Dir(source)); err != nil || owner(parent) != owner(info) {
				return "", fmt.Errorf("it belongs to user %d; run the MPS daemon as root, or mount the folder yourself", owner(info))
			}
		}
		return source, nil
	}
	return "", nil
}

// Profile returns the application profile that keeps EGL from listing GPUs
// which the container can't open, if its capabilities call for one.
func (d *Driver) Profile(capabilities []string, gpus []nvml.GPU) (File, bool) {
	if d.Platform != Linux || !slices.Contains(implied(capabilities), graphics) {
		return File{}, false
	}
	var mask uint64
	for _, gpu := range gpus {
		if gpu.Minor >= 0 {
			mask |= 1 << gpu.Minor
		}
	}
	const profile = `{"profiles": [{"name": "gpuhook", "settings": ["EGLVisibleDGPUDevices", %#x]}], ` +
		`"rules": [{"pattern": [], "profile": "gpuhook"}]}` + "\n"
	return File{
		Kind: Data, Path: "/etc/nvidia/nvidia-application-profiles-rc.d/10-container.conf",
		Content: fmt.Appendf(nil, profile, mask), Capabilities: []string{graphics}, Reason: "limits EGL to the granted GPUs",
	}, true
}
