package ldcache

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
)

const ourDir = "/usr/local/nvidia/lib64/"

var layouts = []string{"old", "new", "compat"}

func ours(path []byte) bool { return bytes.HasPrefix(path, []byte(ourDir)) }

// host returns what the machine's ldconfig takes for a native library, and a
// glibc-hwcaps directory of that architecture.
func host(tb testing.TB) (machine elf.Machine, flags int32, hwcaps string) {
	tb.Helper()
	machine, hwcaps = elf.EM_X86_64, "x86-64-v2"
	switch runtime.GOARCH {
	case "arm64":
		machine = elf.EM_AARCH64
	case "ppc64le":
		machine, hwcaps = elf.EM_PPC64, "power9"
	}
	flags, ok := Flags(machine)
	if !ok {
		tb.Fatalf("no flags for %v", machine)
	}
	return machine, flags, hwcaps
}

func must[T any](v T, err error) func(testing.TB) T {
	return func(tb testing.TB) T {
		tb.Helper()
		if err != nil {
			tb.Fatal(err)
		}
		return v
	}
}

func write(tb testing.TB, path string, data []byte) {
	tb.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		tb.Fatal(err)
	}
	if err := os.WriteFile(path, data, 0o644); err != nil {
		tb.Fatal(err)
	}
}

// writeLibrary writes the least that ldconfig takes for a shared library, with
// the file's name as its soname.
func writeLibrary(tb testing.TB, path string) {
	tb.Helper()
	machine, _, _ := host(tb)
	const dynamicAt, stringsAt = 64 + 2*56, 64 + 2*56 + 3*16
	soname := []byte("\x00" + filepath.Base(path) + "\x00")
	size := uint64(stringsAt + len(soname))
	var data []byte
	for _, part := range []any{
		elf.Header64{
			Ident: [16]byte{0x7f, 'E', 'L', 'F', 2, 1, 1}, Type: uint16(elf.ET_DYN), Machine: uint16(machine),
			Version: 1, Phoff: 64, Ehsize: 64, Phentsize: 56, Phnum: 2,
		},
		elf.Prog64{Type: uint32(elf.PT_LOAD), Filesz: size, Memsz: size},
		elf.Prog64{Type: uint32(elf.PT_DYNAMIC), Off: dynamicAt, Vaddr: dynamicAt, Filesz: 3 * 16, Memsz: 3 * 16},
		[]elf.Dyn64{{Tag: int64(elf.DT_STRTAB), Val: stringsAt}, {Tag: int64(elf.DT_SONAME), Val: 1}, {}},
		soname,
	} {
		data = must(binary.Append(data, binary.LittleEndian, part))(tb)
	}
	write(tb, path, data)
}

func ldconfig(tb testing.TB, args ...string) string {
	tb.Helper()
	cmd := exec.Command("/sbin/ldconfig", args...)
	cmd.Env = []string{"LC_ALL=C"}
	out, err := cmd.CombinedOutput()
	if err != nil {
		tb.Fatalf("ldconfig %v: %v\n%s", args, err, out)
	}
	return string(out)
}

// realCache returns what ldconfig writes for an image with this ld.so.conf and
// these libraries.
func realCache(tb testing.TB, layout, conf string, libraries ...string) []byte {
	tb.Helper()
	root := tb.TempDir()
	write(tb, root+"/etc/ld.so.conf", []byte(conf))
	for _, path := range libraries {
		writeLibrary(tb, root+path)
	}
	ldconfig(tb, "-r", root, "-X", "-i", "-c", layout)
	return must(os.ReadFile(root + "/etc/ld.so.cache"))(tb)
}

// listing returns the lines of `ldconfig -p`, less the count.
func listing(tb testing.TB, data []byte) []string {
	tb.Helper()
	path := filepath.Join(tb.TempDir(), "cache")
	write(tb, path, data)
	text := ldconfig(tb, "-C", path, "-p")
	if bytes.HasPrefix(data, []byte(oldMagic)) {
		// In the combined layout glibc writes the glibc-hwcaps names from one
		// base and reads them from another, so it prints garbage for its own.
		text = regexp.MustCompile(`(?s)hwcap: ".*?"\)`).ReplaceAllString(text, "hwcap)")
	}
	return strings.Split(strings.TrimSpace(text), "\n")[1:]
}

func listed(tb testing.TB, data []byte) (entries []Entry) {
	tb.Helper()
	_, flags, _ := host(tb)
	line := regexp.MustCompile(`^\t(\S+) \(.*\) => (.*)$`)
	for _, text := range listing(tb, data) {
		if m := line.FindStringSubmatch(text); m != nil {
			entries = append(entries, Entry{Name: m[1], Path: m[2], Flags: flags})
		}
	}
	return entries
}

func additions(flags int32, names ...string) (add []Entry) {
	for _, name := range names {
		add = append(add, Entry{Name: name, Path: ourDir + name, Flags: flags})
	}
	return add
}

// imageLibraries has names whose numeric and byte orders differ, one name in
// three places, and a build for particular CPUs.
func imageLibraries(tb testing.TB) []string {
	tb.Helper()
	_, _, hwcaps := host(tb)
	return []string{
		"/lib/libz.so.1", "/lib/libcuda.so.1", "/opt/libcuda.so.1", "/lib/libcuda.so.10", "/lib/libcuda.so.9",
		"/lib/libcudart.so.12", "/lib/libcuda2.so", "/lib/libEGL.so.1", "/lib/libcudé.so.1",
		"/lib/glibc-hwcaps/" + hwcaps + "/libcuda.so.1", "/lib/glibc-hwcaps/" + hwcaps + "/libz.so.1",
	}
}

func TestParseAgreesWithLdconfig(t *testing.T) {
	for _, layout := range layouts {
		data := realCache(t, layout, "/opt\n", imageLibraries(t)...)
		got, want := must(Parse(data))(t), listed(t, data)
		if len(want) < 9 || !slices.Equal(got, want) {
			t.Errorf("%s:\n got %v\nwant %v", layout, got, want)
		}
	}
}

func TestLookup(t *testing.T) {
	_, flags, hwcaps := host(t)
	special := "/lib/glibc-hwcaps/" + hwcaps + "/libfast.so.1"
	data := realCache(t, "new", "/opt\n", append(imageLibraries(t), special)...)
	for name, want := range map[string]string{
		"libz.so.1": "/lib/libz.so.1", "libcuda.so.1": "/opt/libcuda.so.1", "libcuda.so.10": "/lib/libcuda.so.10",
		"libEGL.so.1": "/lib/libEGL.so.1", "libcudé.so.1": "/lib/libcudé.so.1", "libfast.so.1": special,
		"libcuda.so": "", "libzz.so": "", "": "",
	} {
		if got, ok := Lookup(data, name, flags); got != want || ok != (want != "") {
			t.Errorf("Lookup(%q) = %q, %v, want %q", name, got, ok, want)
		}
	}
	if got, ok := Lookup(data, "libz.so.1", flagsI386); ok {
		t.Errorf("the i386 loader finds %s", got)
	}
}

// The reference is ldconfig itself, run on the image with our directory first. It
// lists glibc-hwcaps builds ahead of ours, so this image has none of our names.
func TestMergeAgreesWithLdconfig(t *testing.T) {
	_, flags, _ := host(t)
	names := []string{"libcuda.so.9", "libnvidia-ml.so.1", "libcuda.so", "libzzz.so.1", "libA.so.1", "libcuda.so.11"}
	for _, layout := range layouts {
		for n := range len(names) {
			add, all := additions(flags, names[:n+1]...), imageLibraries(t)
			image := realCache(t, layout, "/opt\n", all...)
			for _, e := range add {
				all = append(all, e.Path)
			}
			rebuilt := realCache(t, layout, ourDir+"\n/opt\n", all...)
			merged := must(Merge(image, add, ours))(t)
			if got, want := listing(t, merged), listing(t, rebuilt); !slices.Equal(got, want) {
				t.Fatalf("%s:\n got %q\nwant %q", layout, got, want)
			}
			if got, want := oldTable(t, merged), oldTable(t, rebuilt); !slices.Equal(got, want) {
				t.Fatalf("%s, old table:\n got %q\nwant %q", layout, got, want)
			}
			// An image committed after an ldconfig run has our entries in its midst.
			cleaned := must(Merge(rebuilt, nil, ours))(t)
			if got, want := listing(t, cleaned), listing(t, image); !slices.Equal(got, want) {
				t.Fatalf("%s, dropped:\n got %q\nwant %q", layout, got, want)
			}
		}
	}
}

// oldTable lists a cache as a reader that knows no new table would.
func oldTable(tb testing.TB, data []byte) []string {
	tb.Helper()
	if !bytes.HasPrefix(data, []byte(oldMagic)) {
		return nil
	}
	return listing(tb, bytes.Replace(data, []byte("glibc-ld"), []byte("hidden-x"), 1))
}

func TestMergeMakesACache(t *testing.T) {
	_, flags, _ := host(t)
	want := additions(flags, "libnvidia-ml.so.1", "libcuda.so.1")
	data := must(Merge(nil, []Entry{want[1], want[0]}, nil))(t)
	if got := listed(t, data); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if got, want := oldTable(t, data), listing(t, data); !slices.Equal(got, want) {
		t.Errorf("old table: got %q, want %q", got, want)
	}
}

func TestFlagsAreThoseOfLdconfig(t *testing.T) {
	for _, tc := range []struct {
		machine elf.Machine
		want    string
	}{
		{elf.EM_X86_64, "(libc6,x86-64)"},
		{elf.EM_386, "(libc6)"},
		{elf.EM_AARCH64, "(libc6,AArch64)"},
		{elf.EM_ARM, "(libc6,hard-float)"},
		{elf.EM_PPC64, "(libc6,64bit)"},
	} {
		flags, ok := Flags(tc.machine)
		got := listing(t, must(Merge(nil, additions(flags, "libx.so"), nil))(t))
		if !ok || !strings.Contains(got[0], tc.want) {
			t.Errorf("%v: %v, %q, want %s", tc.machine, ok, got, tc.want)
		}
	}
	if _, ok := Flags(elf.EM_RISCV); ok {
		t.Error("RISC-V is not supported, yet has flags")
	}
}

func TestParseConf(t *testing.T) {
	const conf = "# comment\n\n  /a/ # why\r\n/b=libc6\ninclude /etc/none/*.conf\t/none/*.conf\nHWCAP 0 nosegneg\n" +
		"/c d \r\n/included\n/e//"
	dirs, includes := ParseConf([]byte(conf))
	if want := []string{"/etc/none/*.conf", "/none/*.conf"}; !slices.Equal(includes, want) {
		t.Errorf("includes: got %q, want %q", includes, want)
	}
	want := []string{"/a", "/b", "/c d", "/included", "/e"}
	if !slices.Equal(dirs, want) {
		t.Errorf("folders: got %q, want %q", dirs, want)
	}
	var libraries, found []string
	for _, dir := range want {
		libraries = append(libraries, dir+"/libx.so.1")
	}
	for _, e := range listed(t, realCache(t, "new", conf, libraries...)) {
		found = append(found, filepath.Dir(e.Path))
	}
	if !slices.Equal(dirs, found) {
		t.Errorf("got %q, but ldconfig searches %q", dirs, found)
	}
}
