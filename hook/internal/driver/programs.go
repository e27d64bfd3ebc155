package driver

import (
	"path"
	"strings"

	"github.com/gpuhook/gpuhook/hook/internal/model"
)

const nixStore = "/nix/store/"

// programDirs puts the directories that go with the chosen libraries first, since
// /usr/bin may hold a wrapper, or the program of another driver version.
func (s *search) programDirs() []string {
	libs := s.inside(path.Dir(s.d.NVML))
	var dirs []string
	switch {
	case s.d.Platform == model.WSL:
		return s.dirs
	case path.Base(path.Dir(libs)) == "nvidia":
		// Debian: /usr/lib/TRIPLET/nvidia/current goes with /usr/lib/nvidia/current.
		dirs = append(dirs, "/usr/lib/nvidia/"+path.Base(libs))
	}
	return append(dirs, path.Join(libs, "bin"), path.Join(libs, "../bin"),
		"/usr/bin", "/usr/sbin", "/bin", "/sbin", "/usr/local/bin", "/usr/local/sbin",
		"/opt/bin", "/run/current-system/sw/bin")
}

// addProgram reports whether it found the program. A script is taken only if an
// administrator has named it, because a distribution's wrapper refers to paths of the host.
func (s *search) addProgram(name, capability string, extra bool) bool {
	dirs, reason := []string{path.Dir(name)}, model.UsualReason
	if !path.IsAbs(name) {
		dirs = s.programDirs()
	}
	if extra {
		reason = "in [[driver.extra]]"
	}
	name = path.Base(name)
	var unusable error
	for _, dir := range dirs {
		// One fingerprint for the directory then stands for all the names it lacks.
		if resolved, info := s.host(dir); info == nil || !s.w.entries(resolved) {
			continue
		}
		source := s.file(path.Join(dir, name))
		if source == "" {
			continue
		}
		o, err := readObject(source)
		if err != nil && !extra {
			unusable = err
			continue
		}
		capabilities := []string{capability}
		s.needs[s.add(File{Kind: model.Program, Source: source, Name: name, Capabilities: capabilities, Reason: reason})] = o.Needed
		s.addStorePaths(name, o, capabilities)
		return true
	}
	if unusable != nil {
		s.skip(name, "a wrapper script or a damaged file: "+unusable.Error(), true, capability)
	}
	return false
}

// addStorePaths adds the Nix packages that a program cannot start without: Nix
// links it to a loader in the store, which ignores the image's loader cache.
func (s *search) addStorePaths(program string, o object, capabilities []string) {
	if !strings.HasPrefix(o.interpreter, nixStore) {
		return
	}
	for _, name := range append([]string{o.interpreter}, o.Runpath...) {
		rest, ok := strings.CutPrefix(path.Clean(name), nixStore)
		if !ok {
			continue
		}
		pkg, _, _ := strings.Cut(rest, "/")
		if source := s.directory(nixStore + pkg); source != "" {
			s.add(File{Kind: model.Directory, Source: source, Path: nixStore + pkg, Capabilities: capabilities, Reason: "needed by " + program})
		}
	}
}
