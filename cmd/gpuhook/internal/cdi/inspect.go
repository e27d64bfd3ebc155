package cdi

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"sync"

	"go.yaml.in/yaml/v3"
	"golang.org/x/sys/unix"
	"tags.cncf.io/container-device-interface/pkg/cdi"
	cdispec "tags.cncf.io/container-device-interface/specs-go"

	"github.com/gpuhook/gpuhook/hook"
	"github.com/gpuhook/gpuhook/internal/hostfile"
	"github.com/gpuhook/gpuhook/spec"
)

// Status is one spec file that defines Kind.
type Status struct {
	File string
	// Ours is set if gpuhook wrote it.
	Ours bool
	// Broken says why engines cannot read it, and Stale why it no longer fits the host.
	Broken, Stale string
	// Conflicts lists the other files that define one of its devices. In one
	// directory engines then drop the device, and otherwise one file hides the other.
	Conflicts []string

	spec *cdispec.Spec
}

// Inspect judges the specs in dirs, usually Dirs(), that define Kind. It
// changes nothing, and asks NVML only if one of them is ours.
func Inspect(host *hook.Host, dirs []string) []Status {
	current := sync.OnceValues(func() (*cdispec.Spec, error) {
		devices, err := host.CDI(true)
		if err != nil {
			return nil, err
		}
		return newSpec(devices)
	})
	var all []Status
	for _, file := range specsOfKind(dirs) {
		read, err := cdi.ReadSpec(file, 0)
		if err != nil {
			all = append(all, Status{File: file, Broken: err.Error()})
			continue
		}
		s := Status{File: file, spec: read.Spec, Stale: missingPart(read.Spec)}
		s.Ours = slices.ContainsFunc(read.Devices[0].ContainerEdits.Hooks, func(h *cdispec.Hook) bool { return filepath.Base(h.Path) == spec.HookName })
		if s.Ours && s.Stale == "" {
			if now, err := current(); err != nil {
				s.Stale = err.Error()
			} else {
				s.Stale = difference(s.spec, now)
			}
		}
		for i, earlier := range all {
			if earlier.spec != nil && slices.ContainsFunc(earlier.spec.Devices, func(d cdispec.Device) bool { return read.GetDevice(d.Name) != nil }) {
				s.Conflicts = append(s.Conflicts, earlier.File)
				all[i].Conflicts = append(all[i].Conflicts, file)
			}
		}
		all = append(all, s)
	}
	return all
}

// Others returns the files in Dirs, other than file, that define Kind.
func Others(file string) []string {
	return slices.DeleteFunc(specsOfKind(Dirs()), func(other string) bool { return hostfile.Same(file, other) })
}

// specsOfKind lists the files in dirs that define Kind. That includes files that
// do not load, since a newer engine may read them.
func specsOfKind(dirs []string) []string {
	kindLine := regexp.MustCompile(`\bkind["']?\s*:\s*["']?` + regexp.QuoteMeta(Kind) + `(["'\s,]|$)`)
	var files []string
	for _, dir := range dirs {
		entries, _ := os.ReadDir(dir) // Engines pass over a directory that they cannot read.
		for _, entry := range entries {
			file := filepath.Join(dir, entry.Name())
			if ext := filepath.Ext(file); ext != ".json" && ext != ".yaml" {
				continue
			}
			data, _ := hostfile.Read(file, math.MaxInt64)
			var head struct{ Kind string }
			if err := yaml.Unmarshal(data, &head); head.Kind == Kind || err != nil && kindLine.Match(data) {
				files = append(files, file)
			}
		}
	}
	return files
}

// missingPart names the first thing in a spec that the host no longer has.
func missingPart(s *cdispec.Spec) string {
	edits := []cdispec.ContainerEdits{s.ContainerEdits}
	for _, d := range s.Devices {
		edits = append(edits, d.ContainerEdits)
	}
	for _, e := range edits {
		var paths []string
		for _, m := range e.Mounts {
			paths = append(paths, m.HostPath)
		}
		for _, h := range e.Hooks {
			paths = append(paths, h.Path)
		}
		for _, n := range e.DeviceNodes {
			path := cmp.Or(n.HostPath, n.Path)
			paths = append(paths, path)
			var st unix.Stat_t
			if n.Major != 0 && unix.Stat(path, &st) == nil && st.Rdev != unix.Mkdev(uint32(n.Major), uint32(n.Minor)) {
				return fmt.Sprintf("it gives %s the numbers %d:%d, which are now %d:%d", path, n.Major, n.Minor, unix.Major(st.Rdev), unix.Minor(st.Rdev))
			}
		}
		for _, path := range paths {
			// The source of a mount such as a tmpfs is no path.
			if _, err := os.Stat(path); filepath.IsAbs(path) && errors.Is(err, fs.ErrNotExist) {
				return fmt.Sprintf("it names %s, which does not exist", path)
			}
		}
	}
	return ""
}

// difference names the first device that a new spec would describe otherwise.
func difference(old, now *cdispec.Spec) string {
	described := map[string]cdispec.ContainerEdits{}
	for _, d := range now.Devices {
		described[d.Name] = d.ContainerEdits
	}
	for _, d := range old.Devices {
		if edits, exists := described[d.Name]; !exists {
			return fmt.Sprintf("the host no longer has the device %s", d.Name)
		} else if !reflect.DeepEqual(edits, d.ContainerEdits) {
			return fmt.Sprintf("the device %s now has another node, GPU or hook", d.Name)
		}
		delete(described, d.Name)
	}
	for _, d := range now.Devices {
		if _, lacking := described[d.Name]; lacking {
			return fmt.Sprintf("it lacks the device %s", d.Name)
		}
	}
	return ""
}

// Devices returns the names that an engine would resolve from dirs, of any
// kind, and what it would find wrong there.
func Devices(dirs []string) (names, problems []string) {
	cache, _ := cdi.NewCache(cdi.WithSpecDirs(dirs...), cdi.WithAutoRefresh(false)) // Its error is always nil.
	for _, errs := range cache.GetErrors() {
		for _, err := range errs {
			problems = append(problems, err.Error())
		}
	}
	slices.Sort(problems)
	return cache.ListDevices(), slices.Compact(problems) // A conflict is listed under both of its files.
}
