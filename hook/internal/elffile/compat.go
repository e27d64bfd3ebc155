package elffile

import (
	"bytes"
	"debug/elf"
	"encoding/json"
	"errors"
	"fmt"
)

// CompatNote is the note in which a forward-compatibility libcuda says which
// kernel drivers and cards it works with.
type CompatNote struct {
	// Branches holds the major versions of the kernel drivers that it supports.
	Branches []int `json:"driver"`
	// Brands holds the NVML brands of the cards that it supports.
	Brands []int `json:"device"`
}

const (
	compatSection = ".note.cuda.fwd_compatibility\x00"
	maxNote       = 16 << 10
)

// ErrNoNote means that the file has no such note, as old compat libraries do not.
var ErrNoNote = errors.New("it has no note of the drivers that it supports")

// CompatNote finds the note in a 64-bit library.
func (f *File) CompatNote() (CompatNote, error) {
	// These are the places of e_shstrndx in the header, and of three fields in a section header.
	const namesIndex, kind, offset, size = 62, 4, 24, 32
	sections, err := f.table(sectionHeaders)
	if err != nil {
		return CompatNote{}, err
	}
	names := int(f.order.Uint16(f.header[namesIndex:]))
	if f.Class != elf.ELFCLASS64 || names >= len(sections) {
		return CompatNote{}, errors.New("it is not a 64-bit ELF library with a table of sections")
	}
	for _, s := range sections {
		if elf.SectionType(f.order.Uint32(s[kind:])) != elf.SHT_NOTE || f.address(s[size:]) > maxNote {
			continue
		}
		name := f.read(f.address(sections[names][offset:])+uint64(f.order.Uint32(s)), uint64(len(compatSection)))
		if string(name) == compatSection {
			return f.parseNote(f.read(f.address(s[offset:]), f.address(s[size:])))
		}
	}
	return CompatNote{}, ErrNoNote
}

// parseNote reads an ELF note: three words, the owner's name, and here some JSON.
func (f *File) parseNote(data []byte) (note CompatNote, err error) {
	start := uint64(12)
	if len(data) >= 4 {
		start += (uint64(f.order.Uint32(data)) + 3) &^ 3
	}
	if start > uint64(len(data)) {
		return note, errors.New("its note is cut short")
	}
	if err := json.NewDecoder(bytes.NewReader(bytes.Trim(data[start:], "\x00"))).Decode(&note); err != nil {
		return CompatNote{}, fmt.Errorf("its note is malformed: %w", err)
	}
	return note, nil
}
