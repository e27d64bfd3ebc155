package hook

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"path"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuhook/gpuhook/hook/internal/rootfs"
)

// Limits on the files that are read from an image.
const (
	maxPasswd      = 8 << 20
	maxLoaderCache = 8 << 20
	maxTextFile    = 64 << 10
	maxSearchDirs  = 128 // entries of PATH or LD_LIBRARY_PATH that are followed
)

// architecture holds the names that differ between machines.
type architecture struct {
	machine elf.Machine
	// name is as in an image's platform, and musl as in that loader's file name.
	name, triplet, musl, loader string
}

// muslPathFile lists the directories that musl's loader searches.
func (a architecture) muslPathFile() string { return "/etc/ld-musl-" + a.musl + ".path" }

var architectures = [...]architecture{
	{elf.EM_X86_64, "amd64", "x86_64-linux-gnu", "x86_64", "/lib64/ld-linux-x86-64.so.2"},
	{elf.EM_AARCH64, "arm64", "aarch64-linux-gnu", "aarch64", "/lib/ld-linux-aarch64.so.1"},
	{elf.EM_PPC64, "ppc64le", "powerpc64le-linux-gnu", "powerpc64le", "/lib64/ld64.so.2"},
	{elf.EM_386, "386", "i386-linux-gnu", "i386", "/lib/ld-linux.so.2"},
	{elf.EM_ARM, "arm", "arm-linux-gnueabihf", "armhf", "/lib/ld-linux-armhf.so.3"},
}

func architectureOf(machine elf.Machine) architecture {
	for _, a := range architectures {
		if a.machine == machine {
			return a
		}
	}
	return architecture{machine: machine, name: strings.ToLower(strings.TrimPrefix(machine.String(), "EM_"))}
}

// narrow returns the 32-bit architecture that a machine also runs.
func (a architecture) narrow() architecture {
	if a.machine == elf.EM_AARCH64 {
		return architectureOf(elf.EM_ARM)
	}
	return architectureOf(elf.EM_386)
}

func (a architecture) String() string {
	if a.musl == "" || a.musl == a.name {
		return a.name
	}
	return a.name + " (" + a.musl + ")"
}

// image is what the planner has learnt of the container's files.
type image struct {
	// arch has no machine if the image holds no program that tells; witness is the one that did.
	arch    architecture
	witness string
	musl    bool
	// home is what the runtime will set HOME to.
	home string
	// known is set if the process's user has a passwd entry, and name is its name.
	known bool
	name  string
}

func (p *planner) inspectImage() {
	if p.driver != nil {
		p.inspectPrograms()
	}
	if p.Request.Cache {
		p.inspectUser()
	}
}

// machine is the driver's architecture, or without a driver, our own.
func (p *planner) machine() elf.Machine {
	if p.driver != nil {
		return p.driver.Machine
	}
	for _, a := range architectures {
		if a.name == runtime.GOARCH {
			return a.machine
		}
	}
	return elf.EM_NONE
}

// inspectPrograms finds the image's architecture and C library. The process's
// own program is asked last, since it may be an emulator or the engine's init.
func (p *planner) inspectPrograms() {
	witnesses := []string{"/bin/sh", "/usr/bin/env"}
	for _, a := range architectures {
		if a.name == runtime.GOARCH {
			witnesses = slices.Insert(witnesses, 2, a.loader)
		}
		witnesses = append(witnesses, a.loader, "/lib/ld-musl-"+a.musl+".so.1")
	}
	if args := p.bundle.Config.Process.Args; len(args) > 0 && strings.Contains(args[0], "/") {
		witnesses = append(witnesses, p.absolute(args[0]))
	} else if len(args) > 0 {
		for _, dir := range p.searchPath("PATH") {
			witnesses = append(witnesses, path.Join(dir, args[0]))
		}
	}
	for _, file := range witnesses {
		head, machine := p.readELF(file)
		if machine == elf.EM_NONE {
			continue
		}
		p.image.arch, p.image.witness = architectureOf(machine), file
		// Debian can have musl installed and Alpine a glibc stand-in, so the
		// loader that the shell names decides.
		usesGlibc := strings.Contains(file, "/ld-linux") || bytes.Contains(head, []byte(path.Base(p.image.arch.loader)+"\x00"))
		p.image.musl = !usesGlibc && p.exists("/lib/ld-musl-"+p.image.arch.musl+".so.1")
		return
	}
}

// readELF returns the start of a file, and its machine if it is an ELF file.
func (p *planner) readELF(file string) ([]byte, elf.Machine) {
	head := make([]byte, 2048)
	err := p.root.ReadAt(file, func(f io.ReaderAt) error {
		n, err := f.ReadAt(head, 0)
		head = head[:n]
		return err
	})
	if err != nil && !errors.Is(err, io.EOF) || len(head) < 20 || !bytes.HasPrefix(head, []byte(elf.ELFMAG)) {
		return nil, elf.EM_NONE
	}
	if elf.Data(head[elf.EI_DATA]) == elf.ELFDATA2MSB {
		return head, elf.Machine(binary.BigEndian.Uint16(head[18:]))
	}
	return head, elf.Machine(binary.LittleEndian.Uint16(head[18:]))
}

func (p *planner) checkArchitecture() error {
	if p.driver == nil {
		return nil
	}
	have, want := p.image.arch, architectureOf(p.driver.Machine)
	if have.machine == elf.EM_NONE || have == want {
		return nil
	}
	fix := "use an image for linux/" + want.name
	if have == want.narrow() {
		if slices.Contains(p.Request.Capabilities, "compat32") {
			return nil
		}
		fix += ", or add compat32 to NVIDIA_DRIVER_CAPABILITIES"
	}
	return fmt.Errorf("the image's architecture is %s, going by %.100q, but the host's NVIDIA driver is for %s, and emulation cannot load it: %s",
		have, p.image.witness, want, fix)
}

// inspectUser works out HOME as runc and crun will.
func (p *planner) inspectUser() {
	passwd, _ := p.root.ReadFile("/etc/passwd", maxPasswd)
	name, home, known := lookupUser(passwd, p.bundle.Config.Process.User.UID)
	if set := p.bundle.Getenv("HOME"); set != "" {
		home = set
	}
	p.image.name, p.image.home, p.image.known = name, "/", known
	if home != "" {
		p.image.home = p.absolute(home)
	}
}

func lookupUser(passwd []byte, uid uint32) (name, home string, found bool) {
	want := strconv.AppendUint(nil, uint64(uid), 10)
	for line := range bytes.Lines(passwd) {
		if !bytes.Contains(line, want) {
			continue
		}
		fields := bytes.SplitN(bytes.TrimSpace(line), []byte(":"), 7)
		if len(fields) >= 6 && bytes.Equal(fields[2], want) && !bytes.HasPrefix(fields[0], []byte("#")) {
			return string(fields[0]), string(fields[5]), true
		}
	}
	return "", "", false
}

// ReadImageFile reads a small file, such as /etc/passwd, from an untrusted root
// file system. Links are resolved inside that root.
func ReadImageFile(root, file string) ([]byte, error) {
	r, err := rootfs.OpenImage(root, nil)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return r.ReadFile(file, maxPasswd)
}
