package driver

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/gpuhook/gpuhook/hook/internal/model"
)

const tegraLists = "/etc/nvidia-container-runtime/host-files-for-container.d"

// A listed is one line of a Tegra's list: "dev", "dir", "lib" or "sym", and a
// path that may hold a pattern.
type listed struct{ kind, path string }

// A listedDevice is a "dev" line; an extra one is from outside the standard lists.
type listedDevice struct {
	Pattern string
	Extra   bool
}

// parseList skips the lines that it does not understand, as the toolkit does.
func parseList(text string) []listed {
	var lines []listed
	for line := range strings.Lines(text) {
		kind, name, _ := strings.Cut(line, ",")
		kind, name = strings.TrimSpace(kind), path.Clean(strings.TrimSpace(name))
		if slices.Contains([]string{"dev", "dir", "lib", "sym"}, kind) && path.IsAbs(name) && name != "/" {
			lines = append(lines, listed{kind, name})
		}
	}
	return lines
}

func standardList(name string) bool {
	return name == "devices.csv" || name == "drivers.csv" || name == "l4t.csv"
}

func (s *search) isTegra() bool {
	if !slices.ContainsFunc(s.list(tegraLists), standardList) {
		return false
	}
	family, _ := os.ReadFile(s.d.host.onSystem("/sys/devices/soc0/family")) // Most machines have no such file.
	return s.file("/etc/nv_tegra_release") != "" || strings.HasPrefix(strings.ToLower(string(family)), "tegra")
}

// findTegra gathers what Jetson's lists name, each at its own path. The lists
// say nothing of capabilities, so every capability brings all of it.
func (s *search) findTegra() error {
	s.d.Platform = model.Tegra
	type line struct {
		listed
		list string
	}
	var lines []line
	for _, name := range s.glob(tegraLists + "/*.csv") {
		for _, l := range parseList(string(s.read(name))) {
			lines = append(lines, line{l, path.Base(name)})
		}
	}
	// Links come last: a list may name one path as a file and as a link.
	for _, links := range []bool{false, true} {
		for _, l := range lines {
			if (l.kind == "sym") == links {
				s.addListed(l.listed, l.list)
			}
		}
	}

	cuda := s.library("libcuda.so.1", false)
	if cuda < 0 {
		return fmt.Errorf("%w: the lists in %s name no libcuda that is installed; install JetPack's driver packages", ErrAbsent, tegraLists)
	}
	o, err := readObject(s.d.Files[cuda].Source)
	if err != nil {
		return err
	}
	s.d.Machine = o.machine
	if i := s.library("libnvidia-ml.so.1", false); i >= 0 {
		s.d.NVML = s.d.Files[i].Source
	}
	s.scan(slices.Concat(s.d.host.LibraryDirs, []string{path.Dir(s.d.Files[cuda].Path)}, systemLibraryDirs()))
	s.addExtra()
	return nil
}

func (s *search) addListed(l listed, list string) {
	capabilities, reason := everyCapability(), "in "+list
	if !standardList(list) {
		capabilities = []string{AllLists}
	}
	if l.kind == "dev" {
		s.d.devices = append(s.d.devices, listedDevice{l.path, !standardList(list)})
		return
	}
	names := s.glob(l.path)
	if len(names) == 0 {
		s.skip(l.path, reason+", but not on the host", false, capabilities...)
	}
	for _, name := range names {
		dir, _ := s.host(path.Dir(name))
		if target, err := os.Readlink(path.Join(dir, path.Base(name))); err == nil && l.kind == "sym" {
			s.add(File{Kind: model.Symlink, Path: name, Target: target, Capabilities: capabilities, Reason: reason})
		} else if f, ok := s.listedObject(name); ok {
			f.Capabilities, f.Reason = capabilities, reason
			s.add(f)
		} else {
			s.addPaths(name, capabilities, reason)
		}
	}
}

// listedObject recognises the programs, and the libraries of the directories that
// a Jetson has on its loader's path. Plug-ins elsewhere are plain files.
func (s *search) listedObject(name string) (File, bool) {
	f := File{Source: s.file(name), Name: path.Base(name), Path: name}
	o, err := readObject(f.Source)
	if err != nil || o.is32 {
		return File{}, false
	}
	stem, _ := splitName(f.Name)
	switch dir := path.Base(path.Dir(name)); {
	case dir == "bin" || dir == "sbin":
		f.Kind = model.Program
	case stem == f.Name || vendorNeutral(stem):
		return File{}, false
	case dir == "tegra" || dir == "tegra-egl" || dir == "nvidia" || driverName(f.Name):
		f.Kind, f.Soname = model.Library, o.Soname
		f.Aliases = s.linkNames(f, f.Name)
	}
	return f, f.Kind != ""
}
