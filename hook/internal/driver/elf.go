package driver

import (
	"debug/elf"
	"fmt"
	"os"

	"github.com/gpuhook/gpuhook/hook/internal/elffile"
	"github.com/gpuhook/gpuhook/hook/internal/model"
)

// An object is what the loader reads from a library or program.
type object struct {
	elffile.Dynamic
	machine     elf.Machine
	is32        bool
	interpreter string
}

func readObject(hostPath string) (object, error) {
	file, err := os.Open(hostPath)
	if err != nil {
		return object{}, err
	}
	defer file.Close()
	var dynamic elffile.Dynamic
	f, err := elffile.Open(file)
	if err == nil {
		dynamic, err = f.Dynamic()
	}
	if err != nil {
		return object{}, fmt.Errorf("read %s as ELF: %w", hostPath, err)
	}
	return object{dynamic, f.Machine, f.Class == elf.ELFCLASS32, f.Interpreter()}, nil
}

// runsBeside reports whether a host of the given architecture can load o.
func (o object) runsBeside(native elf.Machine) bool {
	return o.machine == model.ArchitectureOf(native).For(o.is32).Machine
}
