package driver

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/internal/advice"
	"github.com/gpuhook/gpuhook/nvml"
)

// The roots that are tried after "/" when none is set.
const (
	containerRoot = "/run/nvidia/driver"
	gkeRoot       = "/home/kubernetes/bin/nvidia"
)

// Find returns the driver that matches the running kernel module. If a driver
// is installed and its module is not loaded, the error is a [*NotLoadedError].
func (h Host) Find() (*Driver, error) { return h.find(anyFile) }

func anyFile(File) bool { return true }

// FindFor is Find for a caller that uses only the files of these capabilities.
// What the Driver says of the other files may be out of date.
func (h Host) FindFor(capabilities []string) (*Driver, error) {
	capabilities = implied(capabilities)
	return h.find(func(f File) bool { return comesWith(f, capabilities) })
}

func (h Host) find(given func(File) bool) (*Driver, error) {
	for _, entry := range h.Extra {
		if err := entry.Validate(); err != nil {
			return nil, fmt.Errorf("[[driver.extra]]: %w", err)
		}
	}
	version, err := h.moduleVersion()
	if err != nil {
		return nil, err
	}
	_, err = os.Stat(path.Join(h.devRoot(""), dxgNode))
	hasDXG := err == nil
	key := h.cacheKey(version, hasDXG)
	if d := h.loadCached(key, given); d != nil {
		return d, nil
	}
	w := newWatch()
	d, err := h.search(w, version, hasDXG)
	if err != nil {
		return nil, err
	}
	h.storeCached(key, d, w)
	return d, nil
}

// NotLoadedError is a driver on disk whose module is not running. It wraps ErrAbsent.
type NotLoadedError struct {
	Module   model.Module
	versions string
}

func (e *NotLoadedError) Error() string { return e.Unwrap().Error() }

func (e *NotLoadedError) Unwrap() error {
	return &advice.Error{Err: fmt.Errorf("%w: version %s is installed, but the kernel module is not loaded", ErrAbsent, e.versions), Command: "sudo modprobe nvidia"}
}

// module names a kernel module. It is taken from a driver container's root if that has any.
func (h Host) module(root, name string) model.Module {
	if _, err := os.Stat(path.Join(root, "lib/modules")); err != nil || root == h.onSystem() {
		root = ""
	}
	return model.Module{Name: name, Root: root}
}

// ModprobeArgs returns the arguments by which modprobe loads a module.
func ModprobeArgs(m model.Module) []string {
	if m.Root != "" {
		return []string{"-d", m.Root, m.Name}
	}
	return []string{m.Name}
}

// A search gathers one driver's files from one root.
type search struct {
	tree
	system tree
	d      *Driver
	// dirs are the library directories in order of preference, and candidates
	// the libraries in them that may be the driver's, by stem.
	dirs       []string
	candidates map[string][]candidate
	// needs has the DT_NEEDED names of d.Files, by index.
	needs map[int][]string
}

func (h Host) search(w *watch, version string, hasDXG bool) (*Driver, error) {
	system := tree{h.onSystem(), w}
	roots, err := h.roots(system)
	if err != nil {
		return nil, err
	}
	var others []*search
	for _, root := range roots {
		s := &search{
			tree: tree{root, w}, system: system, needs: map[int][]string{},
			d: &Driver{Platform: model.Linux, Version: version, Root: root, host: h},
		}
		switch {
		case hasDXG && s.file(dxcoreLibrary) != "":
			err = s.findWSL()
		case s.isTegra():
			err = s.findTegra()
		default:
			s.scan(s.libraryDirs())
			if !slices.Contains(s.versions(), version) {
				others = append(others, s)
				continue
			}
			err = s.findLinux()
		}
		if err != nil {
			return nil, err
		}
		w.dropCoveredLinks()
		return s.d, nil
	}
	return nil, noMatch(others, version)
}

// noMatch explains why none of the roots has the running driver.
func noMatch(searches []*search, version string) error {
	var roots []string
	for _, s := range searches {
		roots = append(roots, s.root)
		versions := strings.Join(s.versions(), " and ")
		switch {
		case versions == "":
		case version == "":
			return &NotLoadedError{s.d.host.module(s.root, "nvidia"), versions}
		default:
			return fmt.Errorf("%w: the running kernel module is %s, but the libraries under %s are %s; "+
				"reboot or reload the nvidia modules to finish the upgrade, or install the libraries of %s",
				nvml.ErrMismatch, version, s.root, versions, version)
		}
	}
	return fmt.Errorf("%w: no libnvidia-ml library under %s; install the driver, or set [driver] root or library-dirs",
		ErrAbsent, strings.Join(roots, " or "))
}

// roots returns the host directories that may hold the driver.
func (h Host) roots(system tree) ([]string, error) {
	if h.Root != "" {
		root := system.directory(h.Root)
		if root == "" {
			return nil, fmt.Errorf("%w: [driver] root %s is not a folder", ErrAbsent, h.Root)
		}
		return []string{root}, nil
	}
	roots := []string{system.root}
	for _, name := range []string{containerRoot, gkeRoot} {
		if root := system.directory(name); root != "" && !slices.Contains(roots, root) && system.adminOnly(name) {
			roots = append(roots, root)
		}
	}
	return roots, nil
}

// adminOnly reports whether only the owner of "/" can change what name leads to.
// Root runs the NVML library that it finds, so a directory that nobody configured
// must not be one that a user called "kubernetes" could fill. The owner is not
// compared with 0, as a user namespace shows it as another number.
func (t tree) adminOnly(name string) bool {
	top, err := t.w.Lstat(t.root)
	if err != nil {
		return false
	}
	for ; name != "/"; name = path.Dir(name) {
		for dir := t.directory(name); dir != t.root; dir = path.Dir(dir) {
			info, err := t.w.Lstat(dir)
			if err != nil {
				return false
			}
			t.w.note(dir, info)
			if owner(info) != owner(top) || info.Mode()&0o022 != 0 {
				return false
			}
		}
	}
	return true
}

func owner(info fs.FileInfo) uint32 { return info.Sys().(*syscall.Stat_t).Uid }

func (s *search) findLinux() error {
	if err := s.findNVML(); err != nil {
		return err
	}
	s.addCatalogue()
	s.addFirmware()
	s.addXorg()
	s.reportLeftovers()
	return nil
}

// findNVML finds libnvidia-ml, whose architecture is taken for the driver's.
func (s *search) findNVML() error {
	name := "libnvidia-ml.so." + s.d.Version
	if s.d.Platform == model.WSL {
		name = "libnvidia-ml.so.1"
	}
	cause := errors.New("not among the driver's libraries under " + s.root)
	for _, c := range s.lookup("libnvidia-ml") {
		o, err := readObject(c.source)
		if err != nil {
			cause = err
		} else if !o.is32 {
			s.d.NVML, s.d.Machine = c.source, o.machine
			return nil
		}
	}
	if m, found := s.mismatch("libnvidia-ml", false); found {
		return m.against(s.d.Version)
	}
	return fmt.Errorf("find %s: %w; reinstall the driver's package with NVML (libnvidia-ml1 on Debian), or set [driver] library-dirs", name, cause)
}

// add records a file and returns its index. A file that is there already
// gains the capabilities.
func (s *search) add(f File) int {
	for i := range s.d.Files {
		old := &s.d.Files[i]
		if f.Name != "" && old.Name == f.Name && old.Kind == f.Kind && old.Is32 == f.Is32 || f.Name == "" && old.Path == f.Path {
			old.Capabilities = union(old.Capabilities, f.Capabilities)
			return i
		}
	}
	s.d.Files = append(s.d.Files, f)
	return len(s.d.Files) - 1
}

func (s *search) skip(name, reason string, warn bool, capabilities ...string) {
	for i := range s.d.Skipped {
		if old := &s.d.Skipped[i]; old.Name == name {
			old.Capabilities = union(old.Capabilities, capabilities)
			return
		}
	}
	s.d.Skipped = append(s.d.Skipped, model.Skip{Name: name, Reason: reason, Capabilities: capabilities, Warn: warn})
}

func union(a, b []string) []string {
	all := slices.Concat(a, b)
	slices.Sort(all)
	return slices.Compact(all)
}

// onSystem returns a path of the running system, whatever the driver's root.
func (h Host) onSystem(parts ...string) string {
	return filepath.Join("/", h.system, filepath.Join(parts...))
}

// devRoot returns the directory that holds dev/ for a driver found under root.
func (h Host) devRoot(root string) string {
	if h.DevRoot != "" {
		return h.onSystem(h.DevRoot)
	}
	if root != "" && root != h.onSystem() {
		if _, err := os.Lstat(path.Join(root, controlNode)); err == nil {
			return root
		}
	}
	return h.onSystem()
}
