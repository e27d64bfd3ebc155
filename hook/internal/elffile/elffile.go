// Package elffile reads the little that gpuhook needs of an ELF file: its
// architecture, its loader, the names in its dynamic segment, and CUDA's
// forward-compatibility note. It opens nothing itself.
//
// The file may be an image's, so each read has a limit. debug/elf would load, and
// even decompress, a section of any size that the file claims to have.
package elffile

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"slices"
	"strings"
)

const (
	maxTable  = 32 << 10
	maxString = 4 << 10
	maxNames  = 128
)

var (
	errNotELF   = errors.New("not an ELF file")
	errCutShort = errors.New("it is cut short")
)

// File is an ELF file whose header has been read.
type File struct {
	Machine elf.Machine
	Class   elf.Class

	r      io.ReaderAt
	order  binary.ByteOrder
	header []byte
	// word is the size of an address, on which the place of most fields depends.
	word int
}

// Open reads a file's header.
func Open(r io.ReaderAt) (*File, error) {
	const throughMachine = 20
	f := &File{r: r, order: binary.LittleEndian, header: make([]byte, 64), word: 8}
	if n, _ := r.ReadAt(f.header, 0); n < throughMachine || !bytes.HasPrefix(f.header, []byte(elf.ELFMAG)) {
		return nil, errNotELF
	}
	if elf.Data(f.header[elf.EI_DATA]) == elf.ELFDATA2MSB {
		f.order = binary.BigEndian
	}
	if f.Class = elf.Class(f.header[elf.EI_CLASS]); f.Class == elf.ELFCLASS32 {
		f.word = 4
	}
	f.Machine = elf.Machine(f.order.Uint16(f.header[18:]))
	return f, nil
}

// read returns up to size bytes, and fewer at the end of the file.
func (f *File) read(offset, size uint64) []byte {
	data := make([]byte, min(size, maxTable))
	n, _ := f.r.ReadAt(data, int64(min(offset, math.MaxInt64-maxTable)))
	return data[:n]
}

func (f *File) address(data []byte) uint64 {
	if f.word == 4 {
		return uint64(f.order.Uint32(data))
	}
	return f.order.Uint64(data)
}

// text returns the string at an offset, or "" if it has no end.
func (f *File) text(offset uint64) string {
	if text, _, ended := bytes.Cut(f.read(offset, maxString), []byte{0}); ended {
		return string(text)
	}
	return ""
}

// The header describes the two tables with the same fields, in this order.
const (
	programHeaders = iota
	sectionHeaders
)

// table returns the entries of the program headers or the section headers.
func (f *File) table(which int) ([][]byte, error) {
	offset := f.address(f.header[24+(1+which)*f.word:])
	count := int(f.order.Uint16(f.header[32+3*f.word+4*which:]))
	size := 8 + 6*f.word
	if which == sectionHeaders {
		size += 8
	}
	data := f.read(offset, uint64(count*size))
	if len(data) < count*size {
		return nil, errCutShort
	}
	return slices.Collect(slices.Chunk(data, size)), nil
}

type segment struct{ offset, address, size uint64 }

func (f *File) segments(kind elf.ProgType) (found []segment) {
	entries, _ := f.table(programHeaders) // A file that is cut short has none.
	for _, e := range entries {
		if elf.ProgType(f.order.Uint32(e)) == kind {
			found = append(found, segment{f.address(e[f.word:]), f.address(e[2*f.word:]), f.address(e[4*f.word:])})
		}
	}
	return found
}

// Interpreter returns the loader that a program names, or "".
func (f *File) Interpreter() string {
	if found := f.segments(elf.PT_INTERP); len(found) > 0 {
		return f.text(found[0].offset)
	}
	return ""
}

// Dynamic is what the loader reads in a file's dynamic segment. Soname and Needed
// become the names of links, so any that is not a plain file name is left out.
type Dynamic struct {
	Soname  string
	Needed  []string
	Runpath []string
}

// Dynamic reads the dynamic segment. A static program has none, which is no error.
func (f *File) Dynamic() (d Dynamic, err error) {
	// The section headers come last, so they show whether the file was written to its end.
	if _, err := f.table(sectionHeaders); err != nil {
		return d, err
	}
	found := f.segments(elf.PT_DYNAMIC)
	if len(found) == 0 {
		return d, nil
	}
	values := map[elf.DynTag][]uint64{}
	for entry := range slices.Chunk(f.read(found[0].offset, found[0].size), 2*f.word) {
		if len(entry) < 2*f.word || f.address(entry) == uint64(elf.DT_NULL) {
			break
		}
		tag := elf.DynTag(f.address(entry))
		values[tag] = append(values[tag], f.address(entry[f.word:]))
	}
	// The string table is given by its address in memory.
	loaded := f.segments(elf.PT_LOAD)
	i := slices.IndexFunc(loaded, func(s segment) bool {
		return len(values[elf.DT_STRTAB]) > 0 && values[elf.DT_STRTAB][0]-s.address < s.size
	})
	if i < 0 {
		return d, nil
	}
	texts := func(tag elf.DynTag) (texts []string) {
		for _, index := range values[tag][:min(len(values[tag]), maxNames)] {
			texts = append(texts, f.text(loaded[i].offset+values[elf.DT_STRTAB][0]-loaded[i].address+index))
		}
		return texts
	}
	notPlain := func(name string) bool {
		return name == "" || name == "." || name == ".." || strings.Contains(name, "/")
	}
	if names := slices.DeleteFunc(texts(elf.DT_SONAME), notPlain); len(names) > 0 {
		d.Soname = names[0]
	}
	d.Needed = slices.DeleteFunc(texts(elf.DT_NEEDED), notPlain)
	for _, list := range slices.Concat(texts(elf.DT_RUNPATH), texts(elf.DT_RPATH)) {
		d.Runpath = append(d.Runpath, strings.Split(list, ":")...)
	}
	return d, nil
}
