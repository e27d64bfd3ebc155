// Package elftest builds small ELF files. Only tests import it.
package elftest

import (
	"debug/elf"
	"encoding/binary"
	"strings"
)

// Object describes a library or a program.
type Object struct {
	Machine     elf.Machine
	Is32        bool
	Soname      string
	Needed      []string
	Runpath     []string
	Interpreter string
	// CompatNote is the JSON of a 64-bit library's forward-compatibility note.
	CompatNote string
}

// Bytes returns a little-endian file with a dynamic segment and no code.
func (o Object) Bytes() []byte {
	// The file is loaded at an address of its own, so that a reader must translate it.
	const loadAddress, tables = 0x10000, 512
	body := make([]byte, tables)
	add := func(text string) uint64 {
		body = append(append(body, text...), 0)
		return uint64(len(body) - len(text) - 1)
	}
	tags := []uint64{uint64(elf.DT_STRTAB), loadAddress}
	name := func(tag elf.DynTag, text string) {
		if text != "" {
			tags = append(tags, uint64(tag), add(text))
		}
	}
	name(elf.DT_SONAME, o.Soname)
	name(elf.DT_RUNPATH, strings.Join(o.Runpath, ":"))
	for _, needed := range o.Needed {
		name(elf.DT_NEEDED, needed)
	}
	segments := []elf.Prog64{{Type: uint32(elf.PT_LOAD), Vaddr: loadAddress, Filesz: 1 << 16}}
	if o.Interpreter != "" {
		segments = append(segments, elf.Prog64{Type: uint32(elf.PT_INTERP), Off: add(o.Interpreter), Filesz: uint64(len(o.Interpreter) + 1)})
	}
	var sections []elf.Section64
	if o.CompatNote != "" {
		note := "\x04\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00NVD\x00" + o.CompatNote
		sections = []elf.Section64{{Off: add(".note.cuda.fwd_compatibility")}, {Type: uint32(elf.SHT_NOTE), Off: add(note), Size: uint64(len(note))}}
	}
	start := uint64(len(body))
	for _, value := range append(tags, 0, 0) {
		if o.Is32 {
			body = binary.LittleEndian.AppendUint32(body, uint32(value))
		} else {
			body = binary.LittleEndian.AppendUint64(body, value)
		}
	}
	end := uint64(len(body))
	segments = append(segments, elf.Prog64{Type: uint32(elf.PT_DYNAMIC), Off: start, Filesz: end - start})

	ident := [elf.EI_NIDENT]byte{0x7f, 'E', 'L', 'F', byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), 1}
	var head []byte
	if o.Is32 {
		ident[elf.EI_CLASS] = byte(elf.ELFCLASS32)
		head = encode(head, elf.Header32{Ident: ident, Machine: uint16(o.Machine), Phoff: 52, Phnum: uint16(len(segments))})
		for _, s := range segments {
			head = encode(head, elf.Prog32{Type: s.Type, Off: uint32(s.Off), Vaddr: uint32(s.Vaddr), Filesz: uint32(s.Filesz)})
		}
	} else {
		head = encode(head, elf.Header64{Ident: ident, Machine: uint16(o.Machine), Phoff: 64, Phnum: uint16(len(segments)), Shoff: end, Shnum: uint16(len(sections))})
		head = encode(head, segments)
	}
	copy(body, head)
	return encode(body, sections)
}

func encode(data []byte, value any) []byte {
	data, _ = binary.Append(data, binary.LittleEndian, value) // All of these have a fixed size.
	return data
}
