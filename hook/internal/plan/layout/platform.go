package layout

import (
	"debug/elf"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/gpuhook/gpuhook/hook/internal/elffile"
)

// Architecture holds the names that differ between machines.
type Architecture struct {
	Machine elf.Machine
	// Name is as in an image's platform, and Triplet as in Debian's library directories.
	Name, Triplet string
	// musl is as in the name of musl's loader, and loader is the path of glibc's.
	musl, loader string
}

var architectures = [...]Architecture{
	{elf.EM_X86_64, "amd64", "x86_64-linux-gnu", "x86_64", "/lib64/ld-linux-x86-64.so.2"},
	{elf.EM_AARCH64, "arm64", "aarch64-linux-gnu", "aarch64", "/lib/ld-linux-aarch64.so.1"},
	{elf.EM_PPC64, "ppc64le", "powerpc64le-linux-gnu", "powerpc64le", "/lib64/ld64.so.2"},
	{elf.EM_386, "386", "i386-linux-gnu", "i386", "/lib/ld-linux.so.2"},
	{elf.EM_ARM, "arm", "arm-linux-gnueabihf", "armhf", "/lib/ld-linux-armhf.so.3"},
}

// ArchitectureOf returns a machine's names. One that we do not know has only a Name.
func ArchitectureOf(machine elf.Machine) Architecture {
	for _, a := range &architectures {
		if a.Machine == machine {
			return a
		}
	}
	return Architecture{Machine: machine, Name: strings.ToLower(strings.TrimPrefix(machine.String(), "EM_"))}
}

// HostArchitecture returns the host's architecture.
func (l *Layout) HostArchitecture() Architecture {
	for _, a := range &architectures {
		if a.Name == l.hostArch {
			return a
		}
	}
	return Architecture{Name: l.hostArch}
}

// Narrow returns the 32-bit architecture that a machine also runs.
func (a Architecture) Narrow() Architecture {
	if a.Machine == elf.EM_AARCH64 {
		return ArchitectureOf(elf.EM_ARM)
	}
	return ArchitectureOf(elf.EM_386)
}

// MuslPathFile is the file that lists the directories which musl's loader searches.
func (a Architecture) MuslPathFile() string { return "/etc/ld-musl-" + a.musl + ".path" }

func (a Architecture) muslLoader() string { return "/lib/ld-musl-" + a.musl + ".so.1" }

func (a Architecture) String() string {
	if a.musl == "" || a.musl == a.Name {
		return a.Name
	}
	return a.Name + " (" + a.musl + ")"
}

// Platform is an image's architecture and C library.
type Platform struct {
	// Sample is the program that told us. If the image has none, all fields are empty.
	Sample string
	Arch   Architecture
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
		arch := ArchitectureOf(machine)
		// Debian can have musl installed and Alpine a glibc stand-in, so the loader that the shell names decides.
		usesGlibc := strings.Contains(file, "/ld-linux") || interpreter != "" && path.Base(interpreter) == path.Base(arch.loader)
		l.platform = &Platform{Sample: file, Arch: arch, Musl: !usesGlibc && l.Exists(arch.muslLoader())}
		break
	}
	return *l.platform
}

// sampleBinaries lists the files that can tell an image's platform. The process's
// own program comes last, since it may be an emulator or the engine's init.
func (l *Layout) sampleBinaries() []string {
	files := []string{"/bin/sh", "/usr/bin/env"}
	for _, a := range &architectures {
		if a.Name == l.hostArch {
			files = slices.Insert(files, 2, a.loader)
		}
		files = append(files, a.loader, a.muslLoader())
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
