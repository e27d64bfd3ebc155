package driver

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/gpuhook/gpuhook/hook/internal/model"
)

const extraHint = "add it to [[driver.extra]] if containers need it"

// A candidate is a name in a library directory, and the file that it leads to.
type candidate struct{ name, source string }

// version is the suffix of the file itself, which a link's name hides.
func (c candidate) version() string {
	_, version := splitName(path.Base(c.source))
	return version
}

// scan collects the candidates of dirs, and of the directories that their links
// lead into, as Debian's alternatives and Nix's profiles do.
func (s *search) scan(dirs []string) {
	s.candidates = map[string][]candidate{}
	for i := 0; i < len(dirs); i++ {
		resolved, info := s.host(dirs[i])
		if info == nil || !info.IsDir() || slices.Contains(s.dirs, s.inside(resolved)) {
			continue
		}
		dir := s.inside(resolved)
		s.dirs = append(s.dirs, dir)
		for _, name := range s.w.list(resolved) {
			stem, version := splitName(name)
			if stem == name || !driverName(name) && (version == "" || version != s.d.Version) {
				continue
			}
			if source := s.file(path.Join(dir, name)); source != "" {
				s.candidates[stem] = append(s.candidates[stem], candidate{name, source})
				dirs = append(dirs, s.inside(path.Dir(source)))
			}
		}
	}
}

// versions lists the driver versions on disk.
func (s *search) versions() []string {
	var versions []string
	for _, c := range slices.Concat(s.candidates["libnvidia-ml"], s.candidates["libcuda"]) {
		// A libcuda alone, at another version, is a forward-compatibility package.
		if v := c.version(); model.IsDriverVersion(v) && (v == s.d.Version || strings.HasPrefix(c.name, "libnvidia-ml")) {
			versions = union(versions, []string{v})
		}
	}
	return versions
}

// lookup returns the files that a catalogue name stands for, best first. It
// never returns one of another driver version.
func (s *search) lookup(name string) []candidate {
	var found []candidate
	stem, _ := splitName(name)
	switch {
	case path.IsAbs(name):
		found = s.inDirs([]string{path.Dir(name)}, path.Base(name))
	case stem != name:
		found = s.inDirs(s.dirs, name)
	case s.d.Platform == model.WSL:
		return slices.Concat(s.inDirs(s.dirs, stem+".so.1"), s.candidates[stem])
	default:
		for _, c := range s.candidates[stem] {
			if c.version() == s.d.Version {
				found = append(found, c)
			}
		}
	}
	return slices.DeleteFunc(found, s.otherDriver)
}

func (s *search) otherDriver(c candidate) bool {
	return s.d.Platform == model.Linux && model.IsDriverVersion(c.version()) && c.version() != s.d.Version
}

// inDirs returns the files that match a name or pattern.
func (t tree) inDirs(dirs []string, pattern string) []candidate {
	var found []candidate
	for _, dir := range dirs {
		for _, name := range t.glob(path.Join(dir, pattern)) {
			if source := t.file(name); source != "" {
				found = append(found, candidate{path.Base(name), source})
			}
		}
	}
	return found
}

// addLibrary adds the best native and the best 32-bit file of each library
// among found, and reports whether there was a native one.
func (s *search) addLibrary(found []candidate, capabilities []string, reason string) (native bool) {
	type slot struct {
		stem string
		is32 bool
	}
	taken, tried := map[slot]bool{}, map[string]bool{}
	for _, c := range found {
		if tried[c.source] {
			continue
		}
		tried[c.source] = true
		stem, _ := splitName(c.name)
		o, err := readObject(c.source)
		if err != nil {
			s.skip(c.name, err.Error(), true, capabilities...)
			continue
		}
		if !o.runsBeside(s.d.Machine) || taken[slot{stem, o.is32}] {
			continue
		}
		taken[slot{stem, o.is32}] = true
		native = native || !o.is32
		f := File{
			Kind: model.Library, Source: c.source, Name: path.Base(c.source), Soname: o.Soname, Is32: o.is32,
			Capabilities: capabilities, Reason: reason,
		}
		f.Aliases = s.linkNames(f, c.name)
		s.needs[s.add(f)] = o.Needed
	}
	return native
}

// linkNames returns the further names of f: the usual ones, the one that it
// was asked for by, and those that the host has for it.
func (s *search) linkNames(f File, asked string) []string {
	stem, _ := splitName(asked)
	names := append(aliases(stem), asked)
	for _, c := range s.candidates[stem] {
		if c.source == f.Source {
			names = append(names, c.name)
		}
	}
	names = slices.DeleteFunc(union(names, nil), func(name string) bool { return name == f.Name || name == f.Soname })
	if len(names) == 0 {
		return nil
	}
	return names
}

// addCatalogue adds the rows' files, and the libraries that follow from them.
func (s *search) addCatalogue() {
	for _, row := range catalogue() {
		capabilities := []string{row.Capability}
		for i, name := range row.Libraries {
			if !s.addLibrary(s.lookup(name), capabilities, model.UsualReason) && i == 0 {
				s.skip(name, s.whyMissing(name), true, row.Capability)
			}
			s.checkVersion(name, row.Capability)
		}
		for _, name := range row.Programs {
			s.addProgram(name, row.Capability, false)
		}
	}
	s.addExtra()
	s.addNeeded()
	s.addUnknown()
	s.addNeeded()
	// Manifests come last, as they are checked against the libraries.
	for _, row := range catalogue() {
		for _, name := range row.Files {
			s.addData(name, row.Capability)
		}
	}
	s.addOpenCLVendor()
}

// addExtra adds the administrator's rows, and reports all that is missing.
func (s *search) addExtra() {
	const reason, missing = "in [[driver.extra]]", "named in [[driver.extra]], but not found"
	for _, row := range s.d.host.Extra {
		capabilities := []string{row.Capability}
		for _, name := range row.Libraries {
			found := s.lookup(name)
			if len(found) == 0 && !path.IsAbs(name) && !strings.Contains(name, ".so") {
				found = slices.Concat(s.lookup(name+".so.?"), s.lookup(name+".so.*"), s.lookup(name+".so"))
			}
			if !s.addLibrary(found, capabilities, reason) {
				s.skip(name, missing, true, row.Capability)
				stem, _ := splitName(path.Base(name))
				s.noteMismatch(stem, false, capabilities)
			}
		}
		for _, name := range row.Programs {
			if !s.addProgram(name, row.Capability, true) {
				s.skip(name, missing, true, row.Capability)
			}
		}
		for _, pattern := range row.Files {
			if !s.addPaths(pattern, capabilities, reason) {
				s.skip(pattern, missing, true, row.Capability)
			}
		}
	}
}

func (s *search) whyMissing(stem string) string {
	for _, c := range s.candidates[stem] {
		if s.otherDriver(c) {
			return fmt.Sprintf("the host has version %s, but the running driver is %s", c.version(), s.d.Version)
		}
	}
	return "not installed on the host"
}

// library returns the index of the library that answers to name, or -1.
func (s *search) library(name string, is32 bool) int {
	return slices.IndexFunc(s.d.Files, func(f File) bool {
		return f.Kind == model.Library && f.Is32 == is32 && (f.Name == name || f.Soname == name || slices.Contains(f.Aliases, name))
	})
}

// addNeeded gives each capability the driver libraries that its files are
// linked against. The rest of what they need is the image's to bring.
func (s *search) addNeeded() {
	for changed := true; changed; {
		changed = false
		for i := 0; i < len(s.d.Files); i++ {
			user := s.d.Files[i]
			for _, name := range s.needs[i] {
				j := s.library(name, user.Is32)
				if j < 0 {
					j = s.addDependency(name, user)
				}
				if j < 0 {
					continue
				}
				f := &s.d.Files[j]
				if all := union(f.Capabilities, user.Capabilities); len(all) > len(f.Capabilities) {
					f.Capabilities, changed = all, true
				}
			}
		}
	}
}

// addDependency returns the index of the library that it added, or -1.
func (s *search) addDependency(name string, user File) int {
	stem, _ := splitName(name)
	// The soname's link may be missing, or lead to another driver's file.
	found := s.lookup(stem)
	if vendorNeutral(stem) || len(found) == 0 && !driverName(name) {
		return -1
	}
	s.addLibrary(append(found, s.lookup(name)...), user.Capabilities, "needed by "+user.Name)
	i := s.library(name, user.Is32)
	if i < 0 {
		s.skip(name, fmt.Sprintf("needed by %s: %s", user.Name, s.whyMissing(stem)), !user.Is32, user.Capabilities...)
		s.noteMismatch(stem, user.Is32, user.Capabilities)
	}
	return i
}

// has reports whether some file of that library was added.
func (s *search) has(stem string) bool {
	return slices.ContainsFunc(s.candidates[stem], func(c candidate) bool {
		return slices.ContainsFunc(s.d.Files, func(f File) bool { return f.Source == c.source })
	})
}

// addUnknown adds the libraries that carry the driver's version and are in no
// row. The driver opens its new parts by name, so a list is always behind.
func (s *search) addUnknown() {
	for _, stem := range slices.Sorted(maps.Keys(s.candidates)) {
		if s.d.Platform == model.Linux && !s.has(stem) && !vendorNeutral(stem) && stem != glxModule && stem != "libnvidia-wfb" {
			s.addLibrary(s.lookup(stem), []string{compute, graphics}, "carries the driver's version")
		}
	}
}

// reportLeftovers names the libraries that look like the driver's and were not added.
func (s *search) reportLeftovers() {
	for _, stem := range slices.Sorted(maps.Keys(s.candidates)) {
		c := s.candidates[stem][0]
		switch {
		case s.has(stem):
		case vendorNeutral(stem):
			s.skip(c.name, "a vendor-neutral loader, which the image must bring", false, graphics)
		case s.otherDriver(c):
			s.skip(c.name, s.whyMissing(stem), false, everyCapability()...)
		default:
			s.skip(c.name, "no capability brings it; "+extraHint, false, everyCapability()...)
		}
	}
}
