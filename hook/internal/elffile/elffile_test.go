package elffile

import (
	"bytes"
	"debug/elf"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/gpuhook/gpuhook/hook/internal/elffile/elftest"
)

const sound = `{"driver": [535, 550], "device": [2]}`

func open(t *testing.T, data []byte) *File {
	t.Helper()
	f, err := Open(bytes.NewReader(data))
	if err != nil {
		t.Fatal(err)
	}
	return f
}

// The machine's own shell is a file that we did not build, and debug/elf a reader that we did not write.
func TestAgreesWithTheStandardLibrary(t *testing.T) {
	data, err := os.ReadFile("/bin/sh")
	if err != nil {
		t.Fatal(err)
	}
	reference, err := elf.NewFile(bytes.NewReader(data))
	if err != nil {
		t.Fatal(err)
	}
	needed, _ := reference.ImportedLibraries()
	interpreter, _ := reference.Section(".interp").Data()
	f := open(t, data)
	d, err := f.Dynamic()
	if err != nil || f.Machine != reference.Machine || !slices.Equal(d.Needed, needed) || f.Interpreter()+"\x00" != string(interpreter) {
		t.Errorf("got %v, %+v, %q, %v; want %v, %q, %q", f.Machine, d, f.Interpreter(), err, reference.Machine, needed, interpreter)
	}
	if _, err := open(t, data[:len(data)/2]).Dynamic(); err == nil {
		t.Error("half of the file passes for a whole one")
	}
}

func TestDynamic(t *testing.T) {
	for _, is32 := range []bool{false, true} {
		f := open(t, elftest.Object{Is32: is32, Soname: "liba.so.1", Needed: []string{"../libb.so", "libc.so.6"}, Runpath: []string{"/a", "/b"}, Interpreter: "/ld"}.Bytes())
		if d, err := f.Dynamic(); fmt.Sprint(d, err, f.Interpreter()) != "{liba.so.1 [libc.so.6] [/a /b]} <nil>/ld" {
			t.Errorf("32 bits: %v: got %v, %v and %q", is32, d, err, f.Interpreter())
		}
	}
}

func TestCompatNote(t *testing.T) {
	library := func(note string) []byte { return elftest.Object{CompatNote: note}.Bytes() }
	for want, file := range map[string][]byte{
		"{[535 550] [2]} <nil>":                         library(sound),
		"{[] []} " + ErrNoNote.Error():                  library(sound + strings.Repeat(" ", maxNote)),
		"{[] []} it is cut short":                       library(sound)[:100],
		"{[] []} its note is malformed: unexpected EOF": library(sound[:9]),
	} {
		if note, err := open(t, file).CompatNote(); fmt.Sprint(note, " ", err) != want {
			t.Errorf("got %v %v, want %s", note, err, want)
		}
	}
}

type counter struct {
	*bytes.Reader
	asked int
}

func (c *counter) ReadAt(p []byte, offset int64) (int, error) {
	c.asked += len(p)
	return c.Reader.ReadAt(p, offset)
}

func FuzzRead(f *testing.F) {
	f.Add(elftest.Object{CompatNote: sound, Soname: "liba.so.1", Needed: []string{"../libb.so"}, Interpreter: "/ld"}.Bytes())
	f.Add(elftest.Object{Is32: true, Soname: "../a", Runpath: []string{"/a", "/b"}}.Bytes())
	f.Fuzz(func(t *testing.T, data []byte) {
		c := &counter{Reader: bytes.NewReader(data)}
		file, err := Open(c)
		if err != nil {
			return
		}
		if _, _ = file.CompatNote(); c.asked > 128<<10 {
			t.Errorf("the note made us read %d bytes", c.asked)
		}
		d, _ := file.Dynamic()
		if file.Interpreter(); c.asked > 3<<20 {
			t.Errorf("the file made us read %d bytes", c.asked)
		}
		if strings.Contains(strings.Join(d.Needed, "")+d.Soname, "/") {
			t.Errorf("the names %q and %q leave their directory", d.Soname, d.Needed)
		}
	})
}
