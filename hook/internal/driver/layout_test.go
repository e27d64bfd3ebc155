package driver

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const (
	running = "535.261.03"
	other   = "550.54.14"
)

// triplet is the native multiarch folder of the machine that runs the tests.
var triplet = systemLibraryDirs()[0]

// A layout is a made-up host in a temporary folder.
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

// path makes the folders above name.
func (l layout) path(name string) string {
	name = filepath.Join(l.root, name)
	l.check(os.MkdirAll(filepath.Dir(name), 0o755))
	return name
}

func (l layout) write(name, text string)  { l.check(os.WriteFile(l.path(name), []byte(text), 0o644)) }
func (l layout) link(name, target string) { l.check(os.Symlink(target, l.path(name))) }
func (l layout) remove(name string)       { l.check(os.RemoveAll(filepath.Join(l.root, name))) }

func (l layout) library(name, soname string, needed ...string) {
	l.write(name, string(buildObject(object{machine: elf.EM_X86_64, soname: soname, needed: needed})))
}

func (l layout) library32(name, soname string, needed ...string) {
	l.write(name, string(buildObject(object{machine: elf.EM_386, is32: true, soname: soname, needed: needed})))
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
// and T for the multiarch folder.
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
func (l layout) expectSkip(skipped []Skip, parts ...string) {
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

// buildObject returns the smallest ELF file that parseObject reads as o.
func buildObject(o object) []byte {
	class, word := elf.ELFCLASS64, 8
	if o.is32 {
		class, word = elf.ELFCLASS32, 4
	}
	words := func(values ...int) []byte {
		var b []byte
		for _, v := range values {
			b = append(b, binary.LittleEndian.AppendUint64(nil, uint64(v))[:word]...)
		}
		return b
	}
	fixed := func(values ...any) []byte {
		var b bytes.Buffer
		for _, v := range values {
			_ = binary.Write(&b, binary.LittleEndian, v) // Fixed-size values into memory.
		}
		return b.Bytes()
	}

	names, dynamic := "\x00"+o.interpreter+"\x00", []byte(nil)
	add := func(tag elf.DynTag, values ...string) {
		for _, value := range values {
			if value != "" {
				dynamic = append(dynamic, words(int(tag), len(names))...)
				names += value + "\x00"
			}
		}
	}
	add(elf.DT_SONAME, o.soname)
	add(elf.DT_NEEDED, o.needed...)
	add(elf.DT_RUNPATH, strings.Join(o.runpath, ":"))

	headerSize, programSize, sectionSize := 40+3*word, 8+6*word, 16+6*word
	namesAt := headerSize + programSize + 3*sectionSize
	size := len(o.interpreter) + 1
	program := slices.Concat(fixed(uint32(elf.PT_INTERP), uint32(0)), words(namesAt+1, 0, 0, size, size, 1))
	if o.is32 {
		program = words(int(elf.PT_INTERP), namesAt+1, 0, 0, size, size, 0, 1)
	}
	section := func(kind elf.SectionType, at, size int, link uint32) []byte {
		return slices.Concat(fixed(uint32(0), uint32(kind)), words(0, 0, at, size), fixed(link, uint32(0)), words(1, 0))
	}
	return slices.Concat(
		fixed([16]byte{0x7f, 'E', 'L', 'F', byte(class), 1, 1}, uint16(elf.ET_DYN), uint16(o.machine), uint32(1)),
		words(0, headerSize, headerSize+programSize),
		fixed(uint32(0), []uint16{uint16(headerSize), uint16(programSize), 1, uint16(sectionSize), 3, 1}),
		program,
		section(elf.SHT_NULL, 0, 0, 0),
		section(elf.SHT_STRTAB, namesAt, len(names), 0),
		section(elf.SHT_DYNAMIC, namesAt+len(names), len(dynamic), 1),
		[]byte(names), dynamic,
	)
}
