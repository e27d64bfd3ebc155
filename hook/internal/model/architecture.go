package model

import (
	"debug/elf"
	"strings"
)

// Architecture holds the names that differ between machines.
type Architecture struct {
	Machine elf.Machine
	// Name is as in an image's platform, and Triplet as in Debian's library directories.
	Name, Triplet string
	// Loader is the path of glibc's loader, and musl is as in the name of musl's.
	Loader, musl string
	// narrow is the 32-bit machine whose programs this one also runs, if there is one.
	narrow elf.Machine
}

// Architectures lists those that we know.
var Architectures = [...]Architecture{
	{elf.EM_X86_64, "amd64", "x86_64-linux-gnu", "/lib64/ld-linux-x86-64.so.2", "x86_64", elf.EM_386},
	{elf.EM_AARCH64, "arm64", "aarch64-linux-gnu", "/lib/ld-linux-aarch64.so.1", "aarch64", elf.EM_ARM},
	{elf.EM_PPC64, "ppc64le", "powerpc64le-linux-gnu", "/lib64/ld64.so.2", "powerpc64le", elf.EM_NONE},
	{elf.EM_386, "386", "i386-linux-gnu", "/lib/ld-linux.so.2", "i386", elf.EM_NONE},
	{elf.EM_ARM, "arm", "arm-linux-gnueabihf", "/lib/ld-linux-armhf.so.3", "armhf", elf.EM_NONE},
}

// ArchitectureOf returns a machine's names. One that we do not know has only a Name.
func ArchitectureOf(machine elf.Machine) Architecture {
	for _, a := range &Architectures {
		if a.Machine == machine {
			return a
		}
	}
	return Architecture{Machine: machine, Name: strings.ToLower(strings.TrimPrefix(machine.String(), "EM_"))}
}

// ArchitectureNamed is ArchitectureOf for a name as Go and image platforms spell it.
func ArchitectureNamed(name string) Architecture {
	for _, a := range &Architectures {
		if a.Name == name {
			return a
		}
	}
	return Architecture{Name: name}
}

// For returns the architecture of a driver's 64-bit libraries, which is a itself, or of its 32-bit ones.
func (a Architecture) For(is32 bool) Architecture {
	if is32 {
		return ArchitectureOf(a.narrow)
	}
	return a
}

// MuslPathFile is the file that lists the directories which musl's loader searches.
func (a Architecture) MuslPathFile() string { return "/etc/ld-musl-" + a.musl + ".path" }

// MuslLoader is the path of musl's loader.
func (a Architecture) MuslLoader() string { return "/lib/ld-musl-" + a.musl + ".so.1" }

func (a Architecture) String() string {
	if a.musl == "" || a.musl == a.Name {
		return a.Name
	}
	return a.Name + " (" + a.musl + ")"
}
