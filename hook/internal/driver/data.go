package driver

import (
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/hook/internal/model"
)

const (
	openCLVendor = "OpenCL/vendors/nvidia.icd"
	glxModule    = "libglxserver_nvidia"
	xorgModules  = "/usr/lib/xorg/modules"
)

// addData adds the files that match a relative pattern in the data directories.
func (s *search) addData(pattern, capability string) {
	dirs := []string{"/etc", "/usr/local/share", "/usr/share", "/run/opengl-driver/share", "/run/opengl-driver/etc"}
	if s.root != s.system.root {
		dirs = append(dirs, "/share", "/") // GKE's directory, or one Nix package
	}
	// The loaders of Vulkan and OpenCL read /etc; the others /usr/share.
	place := path.Join("/usr/share", path.Dir(pattern))
	if strings.HasPrefix(pattern, "vulkan") || pattern == openCLVendor {
		place = path.Join("/etc", path.Dir(pattern))
	}
	if pattern == "nvidia/nvoptix.bin" {
		// Debian and GKE keep it with the libraries, so the versions agree.
		if s.addInDir(s.inDirs([]string{s.inside(path.Dir(s.d.NVML))}, path.Base(pattern)), place, capability) {
			return
		}
	}
	for _, dir := range dirs {
		s.addInDir(s.inDirs([]string{dir}, pattern), place, capability)
	}
}

// addInDir puts the files that it can use in a directory of the container, and
// reports whether there were any.
func (s *search) addInDir(found []candidate, place, capability string) (added bool) {
	for _, c := range found {
		f := File{Kind: model.Data, Source: c.source, Path: path.Join(place, c.name), Capabilities: []string{capability}, Reason: model.UsualReason}
		if ext := path.Ext(c.name); ext == ".json" || ext == ".icd" {
			text, err := os.ReadFile(c.source)
			if err == nil {
				f.Content, err = portableManifest(text, ext == ".json", s.containerName)
			}
			if err != nil {
				s.skip(s.inside(c.source), err.Error(), false, capability)
				continue
			}
		}
		s.add(f)
		added = true
	}
	return added
}

// containerName returns the name by which a container can load the native
// library that a manifest names, or "".
func (s *search) containerName(name string) string {
	if path.IsAbs(name) {
		// A twin manifest for the 32-bit library would list each GPU twice.
		if o, err := readObject(s.file(name)); err == nil && o.is32 {
			return ""
		}
	}
	name = path.Base(name)
	stem, version := splitName(name)
	if model.IsDriverVersion(version) {
		name = stem + ".so." + s.d.Version
	}
	i := s.library(name, false)
	if i < 0 {
		return ""
	}
	if soname := s.d.Files[i].Soname; soname != "" {
		return soname
	}
	return name
}

// addOpenCLVendor supplies the one-line file that some installers leave out.
func (s *search) addOpenCLVendor() {
	if name := s.containerName("libnvidia-opencl.so.1"); name != "" {
		s.add(File{
			Kind: model.Data, Path: "/etc/" + openCLVendor, Content: []byte(name + "\n"),
			Capabilities: []string{compute}, Reason: "registers " + name,
		})
	}
}

// addPaths adds the files and directories that match an absolute pattern, each at
// its own path, and reports whether there were any.
func (s *search) addPaths(pattern string, capabilities []string, reason string) (added bool) {
	for _, name := range s.glob(pattern) {
		f := File{Kind: model.Data, Source: s.file(name), Path: name, Capabilities: capabilities, Reason: reason}
		if f.Source == "" {
			f.Kind, f.Source = model.Directory, s.directory(name)
		}
		if f.Source != "" {
			s.add(f)
			added = true
		}
	}
	return added
}

// addFirmware adds the GSP firmware from the first directory that the kernel would take.
func (s *search) addFirmware() {
	var uts unix.Utsname
	_ = unix.Uname(&uts) // It fails only on a bad pointer.
	release := unix.ByteSliceToString(uts.Release[:])
	dirs := []string{
		"/lib/firmware/updates/" + release, "/lib/firmware/updates", "/lib/firmware/" + release, "/lib/firmware",
		"/usr/lib/firmware", "/firmware", "/run/current-system/firmware",
	}
	custom, _ := os.ReadFile(s.d.host.onSystem("/sys/module/firmware_class/parameters/path")) // Most kernels have none set.
	if dir := strings.TrimSpace(string(custom)); path.IsAbs(dir) {
		dirs = append([]string{dir}, dirs...)
	}
	for _, t := range []tree{s.tree, s.system} {
		for _, dir := range dirs {
			found := t.inDirs([]string{path.Join(dir, "nvidia", s.d.Version)}, "gsp*.bin")
			for _, c := range found {
				s.add(File{
					Kind: model.Data, Source: c.source, Path: path.Join("/lib/firmware/nvidia", s.d.Version, c.name),
					Capabilities: everyCapability(), Reason: "GPU firmware",
				})
			}
			if len(found) > 0 {
				return
			}
		}
	}
}

// xorgConfig is written in place of the host's, whose module path is the
// host distribution's.
const xorgConfig = `Section "OutputClass"
    Identifier "nvidia"
    MatchDriver "nvidia-drm"
    Driver "nvidia"
    Option "AllowEmptyInitialConfiguration"
    ModulePath "` + xorgModules + `"
EndSection
`

// addXorg adds the X server's two modules. They are not given as libraries,
// since only that server can load them.
func (s *search) addXorg() {
	libs := s.inside(path.Dir(s.d.NVML))
	dirs := []string{"/usr/lib/nvidia/" + path.Base(libs), libs}
	for _, base := range []string{libs, "/usr/lib64", "/usr/lib"} {
		dirs = append(dirs, base+"/nvidia/xorg", base+"/xorg/modules/extensions")
	}
	glx := s.inDirs(dirs, glxModule+".so."+s.d.Version)
	if len(glx) == 0 {
		return
	}
	add := func(f File) {
		f.Kind, f.Capabilities, f.Reason = model.Data, []string{graphics}, "for an X server"
		s.add(f)
	}
	add(File{Source: glx[0].source, Path: xorgModules + "/extensions/" + glxModule + ".so"})
	// The video driver's name has no version, so take the one nearest.
	dir := s.inside(path.Dir(glx[0].source))
	near := []string{dir, path.Join(dir, "../drivers"), path.Join(dir, "../../xorg/modules/drivers")}
	if found := s.inDirs(near, "nvidia_drv.so"); len(found) > 0 {
		add(File{Source: found[0].source, Path: xorgModules + "/drivers/nvidia_drv.so"})
		add(File{Content: []byte(xorgConfig), Path: "/usr/share/X11/xorg.conf.d/10-nvidia.conf"})
	}
}
