// Package compatnote reads the note in which a forward-compatibility libcuda
// says which kernel drivers and cards it works with.
//
// The file is an image's, so this reads a few bounded pieces itself: debug/elf
// would load, and even decompress, a section of any size that the file claims.
package compatnote

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
)

// Note is the content of .note.cuda.fwd_compatibility.
type Note struct {
	// Branches holds the major versions of the kernel drivers that it supports.
	Branches []int `json:"driver"`
	// Brands holds the NVML brands of the cards that it supports.
	Brands []int `json:"device"`
}

const (
	sectionName = ".note.cuda.fwd_compatibility\x00"
	maxSections = 512
	maxNote     = 16 << 10
)

// ErrNone means that the file has no such note, as old compat libraries do not.
var ErrNone = errors.New("it has no note of the drivers that it supports")

// Read finds the note in a 64-bit little-endian ELF file.
func Read(f io.ReaderAt) (Note, error) {
	var header elf.Header64
	if err := decodeAt(f, 0, &header); err != nil {
		return Note{}, err
	}
	if !bytes.HasPrefix(header.Ident[:], []byte(elf.ELFMAG+"\x02\x01")) || header.Shnum > maxSections || header.Shstrndx >= header.Shnum {
		return Note{}, errors.New("it is not a 64-bit ELF library with a table of sections")
	}
	sections := make([]elf.Section64, header.Shnum)
	if err := decodeAt(f, header.Shoff, sections); err != nil {
		return Note{}, err
	}
	for _, s := range sections {
		if elf.SectionType(s.Type) != elf.SHT_NOTE || s.Size > maxNote {
			continue
		}
		name := make([]byte, len(sectionName))
		if decodeAt(f, sections[header.Shstrndx].Off+uint64(s.Name), name) != nil || string(name) != sectionName {
			continue
		}
		data := make([]byte, s.Size)
		if err := decodeAt(f, s.Off, data); err != nil {
			return Note{}, err
		}
		return parse(data)
	}
	return Note{}, ErrNone
}

func decodeAt(f io.ReaderAt, offset uint64, v any) error {
	size := int64(binary.Size(v))
	if offset > math.MaxInt64-uint64(size) || binary.Read(io.NewSectionReader(f, int64(offset), size), binary.LittleEndian, v) != nil {
		return errors.New("it is cut short")
	}
	return nil
}

// parse reads an ELF note: three words, the owner's name, and here some JSON.
func parse(data []byte) (Note, error) {
	const words = 12
	if len(data) < words {
		return Note{}, errors.New("its note is cut short")
	}
	start := words + (uint64(binary.LittleEndian.Uint32(data))+3)&^3
	if start > uint64(len(data)) {
		return Note{}, errors.New("its note is cut short")
	}
	var note Note
	if err := json.NewDecoder(bytes.NewReader(bytes.Trim(data[start:], "\x00"))).Decode(&note); err != nil {
		return Note{}, fmt.Errorf("its note is malformed: %w", err)
	}
	return note, nil
}
