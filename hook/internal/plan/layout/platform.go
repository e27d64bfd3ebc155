package layout

import (
	"debug/elf"
	"io"
	"path"
	"strings"

	"github.com/gpuhook/gpuhook/hook/internal/elffile"
	"github.com/gpuhook/gpuhook/hook/internal/model"
)

// HostArchitecture returns the host's architecture.
func (l *Layout) HostArchitecture() model.Architecture { return model.ArchitectureNamed(l.hostArch) }

// Platform is an image's architecture and C library.
type Platform struct {
	// Sample is the program that told us. If the image has none, all fields are empty.
	Sample string
	Arch   model.Architecture
	Musl   bool
}

// Platform finds the image's platform, the first time that it is asked.
func (l *Layout) Platform() Platform {
	if l.platform != nil {
		return *l.platform
	}
	l.platform = &Platform{}
	for _, file := range l.sampleBinaries() {
		var interpreter string
		machine := elf.EM_NONE
		if l.ReadELF(file, func(f *elffile.File) error { machine, interpreter = f.Machine, f.Interpreter(); return nil }) != nil || machine == elf.EM_NONE {
			continue
		}
		arch := model.ArchitectureOf(machine)
		// Debian can have musl installed and Alpine a glibc stand-in, so the loader that the shell names decides.
		usesGlibc := strings.Contains(file, "/ld-linux") || interpreter != "" && path.Base(interpreter) == path.Base(arch.Loader)
		l.platform = &Platform{Sample: file, Arch: arch, Musl: !usesGlibc && l.Exists(arch.MuslLoader())}
		break
	}
	return *l.platform
}

// sampleBinaries lists the files that can tell an image's platform. The process's
// own program comes last, since it may be an emulator or the engine's init.
func (l *Layout) sampleBinaries() []string {
	files := []string{"/bin/sh", "/usr/bin/env", l.HostArchitecture().Loader}
	for _, a := range &model.Architectures {
		files = append(files, a.Loader, a.MuslLoader())
	}
	if args := l.Bundle.Config.Process.Args; len(args) > 0 && strings.Contains(args[0], "/") {
		files = append(files, l.Absolute(args[0]))
	} else if len(args) > 0 {
		for _, dir := range l.SearchPath("PATH") {
			files = append(files, path.Join(dir, args[0]))
		}
	}
	return files
}

// ReadELF passes an ELF file of the image to use.
func (l *Layout) ReadELF(file string, use func(*elffile.File) error) error {
	return l.Image.ReadAt(file, func(r io.ReaderAt) error {
		f, err := elffile.Open(r)
		if err != nil {
			return err
		}
		return use(f)
	})
}

// MachineOf returns the machine of an ELF file, or elf.EM_NONE for any other file.
func (l *Layout) MachineOf(file string) (machine elf.Machine) {
	_ = l.ReadELF(file, func(f *elffile.File) error { machine = f.Machine; return nil }) // The result says it all.
	return machine
}
