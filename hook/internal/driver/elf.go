package driver

import (
	"debug/elf"
	"fmt"
	"io"
	"os"
	"strings"
)

// An object is what the loader reads from a library or program.
type object struct {
	machine elf.Machine
	is32    bool
	soname  string
	needed  []string
	// interpreter and runpath matter where they name a Nix store.
	interpreter string
	runpath     []string
}

func readObject(hostPath string) (object, error) {
	file, err := os.Open(hostPath)
	if err != nil {
		return object{}, err
	}
	defer file.Close()
	o, err := parseObject(file)
	if err != nil {
		return object{}, fmt.Errorf("read %s as ELF: %w", hostPath, err)
	}
	return o, nil
}

func parseObject(r io.ReaderAt) (object, error) {
	f, err := elf.NewFile(r)
	if err != nil {
		return object{}, err
	}
	o := object{machine: f.Machine, is32: f.Class == elf.ELFCLASS32}
	for _, tag := range []elf.DynTag{elf.DT_SONAME, elf.DT_NEEDED, elf.DT_RUNPATH, elf.DT_RPATH} {
		values, err := f.DynString(tag)
		if err != nil {
			return object{}, err
		}
		for _, value := range values {
			switch {
			case tag == elf.DT_RUNPATH || tag == elf.DT_RPATH:
				o.runpath = append(o.runpath, strings.Split(value, ":")...)
			case !plainName(value):
				// It would become a link's name.
			case tag == elf.DT_SONAME:
				o.soname = value
			default:
				o.needed = append(o.needed, value)
			}
		}
	}
	for _, p := range f.Progs {
		if p.Type == elf.PT_INTERP {
			name, err := io.ReadAll(io.LimitReader(p.Open(), 4096))
			if err != nil {
				return object{}, err
			}
			o.interpreter, _, _ = strings.Cut(string(name), "\x00")
		}
	}
	return o, nil
}

func plainName(name string) bool {
	return name != "" && name != "." && name != ".." && !strings.Contains(name, "/")
}

// runsBeside tells whether a host of the given architecture can load o.
func (o object) runsBeside(native elf.Machine) bool {
	if !o.is32 {
		return o.machine == native
	}
	return native == elf.EM_X86_64 && o.machine == elf.EM_386 || native == elf.EM_AARCH64 && o.machine == elf.EM_ARM
}
