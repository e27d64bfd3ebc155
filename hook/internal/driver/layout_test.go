package driver

import (
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gpuhook/gpuhook/hook/internal/elffile/elftest"
	"github.com/gpuhook/gpuhook/hook/internal/model"
)

const (
	running = "535.261.03"
	other   = "550.54.14"
)

// triplet is the native multiarch directory of the machine that runs the tests.
var triplet = systemLibraryDirs()[0]

// A layout is a made-up host in a temporary directory.
type layout struct {
	t    testing.TB
	root string
}

// newLayout returns a host whose module has the running version.
func newLayout(t testing.TB) layout {
	root, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	l := layout{t, root}
	l.module(running)
	return l
}

func (l layout) check(err error) {
	l.t.Helper()
	if err != nil {
		l.t.Fatal(err)
	}
}

func (l layout) host() Host { return Host{system: l.root} }

func (l layout) module(version string) {
	l.write(procDriver+"/version", "NVRM version: NVIDIA UNIX x86_64 Kernel Module  "+version+"  Sat Jun 14 2025\n")
}

// path makes the directories above name.
func (l layout) path(name string) string {
	name = filepath.Join(l.root, name)
	l.check(os.MkdirAll(filepath.Dir(name), 0o755))
	return name
}

func (l layout) write(name, text string)  { l.check(os.WriteFile(l.path(name), []byte(text), 0o644)) }
func (l layout) link(name, target string) { l.check(os.Symlink(target, l.path(name))) }
func (l layout) remove(name string)       { l.check(os.RemoveAll(filepath.Join(l.root, name))) }

func (l layout) library(name, soname string, needed ...string) {
	l.write(name, string(elftest.Object{Machine: elf.EM_X86_64, Soname: soname, Needed: needed}.Bytes()))
}

func (l layout) library32(name, soname string, needed ...string) {
	l.write(name, string(elftest.Object{Machine: elf.EM_386, Is32: true, Soname: soname, Needed: needed}.Bytes()))
}

func (l layout) program(name string) { l.library(name, "") }

// core installs NVML and libcuda, with no links.
func (l layout) core(dir, version string) {
	l.library(dir+"/libnvidia-ml.so."+version, "libnvidia-ml.so.1")
	l.library(dir+"/libcuda.so."+version, "libcuda.so.1")
}

func (l layout) find(h Host) *Driver {
	l.t.Helper()
	d, err := h.Find()
	l.check(err)
	return d
}

// describe has one sorted line for each file, with V for the running version
// and T for the multiarch directory.
func (l layout) describe(files []File) []string {
	short := strings.NewReplacer(l.root+triplet, "T", l.root, "", running, "V")
	var lines []string
	for _, f := range files {
		fields := slices.Concat([]string{string(f.Kind), f.Source, f.Soname}, f.Aliases)
		if f.Is32 {
			fields[0] += "32"
		}
		if f.Path != "" {
			fields = append(fields, "at", f.Path, f.Target)
		}
		if f.Content != nil {
			fields = append(fields, "written")
		}
		lines = append(lines, short.Replace(strings.Join(strings.Fields(strings.Join(fields, " ")), " ")))
	}
	slices.Sort(lines)
	return lines
}

// expect compares all that the capabilities bring.
func (l layout) expect(d *Driver, capabilities string, want ...string) {
	l.t.Helper()
	files, _ := d.Select(strings.Split(capabilities, ","))
	slices.Sort(want)
	if got := l.describe(files); !slices.Equal(got, want) {
		l.t.Errorf("%s brings\n\t%s\nwant\n\t%s", capabilities, strings.Join(got, "\n\t"), strings.Join(want, "\n\t"))
	}
}

// expectSkip looks for a skip whose line "NAME: REASON (warn)" has every part.
func (l layout) expectSkip(skipped []model.Skip, parts ...string) {
	l.t.Helper()
	for _, s := range skipped {
		line := fmt.Sprintf("%s: %s (%s)", s.Name, s.Reason, map[bool]string{true: "warn", false: "quiet"}[s.Warn])
		if hasAll(line, parts) {
			return
		}
	}
	l.t.Errorf("no skip has %q: %+v", parts, skipped)
}

func expectError(t *testing.T, err error, parts ...string) {
	t.Helper()
	if err == nil || !hasAll(err.Error(), parts) {
		t.Errorf("error is %v; want one with %q", err, parts)
	}
}

func hasAll(text string, parts []string) bool {
	return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(text, part) })
}
