package hook

import (
	"bytes"
	"debug/elf"
	"errors"
	"io"
	"slices"
	"strings"
)

// sharedObject is what ldconfig reads from a library.
type sharedObject struct {
	machine elf.Machine
	class   elf.Class
	soname  string
}

// readSharedObject reads a few bounded pieces, since a container's own volume
// can be mounted beside the driver's files.
func readSharedObject(r io.ReaderAt) (sharedObject, error) {
	const enough, longestName = 16 << 10, 256
	read := func(offset, size uint64) []byte {
		data := make([]byte, min(size, enough))
		n, _ := r.ReadAt(data, int64(offset)) // A short file fails below.
		return data[:n]
	}
	head := read(0, enough)
	if len(head) < 64 {
		return sharedObject{}, errors.New("not an ELF library")
	}
	// Hide the sections: debug/elf would load, and even decompress, any that the file claims.
	word, shoff, shnum := 8, 0x28, 0x3c
	if elf.Class(head[elf.EI_CLASS]) == elf.ELFCLASS32 {
		word, shoff, shnum = 4, 0x20, 0x30
	}
	clear(head[shoff : shoff+word])
	clear(head[shnum : shnum+4])
	f, err := elf.NewFile(bytes.NewReader(head))
	if err != nil {
		return sharedObject{}, errors.New("not an ELF library")
	}
	number := func(data []byte) uint64 {
		if word == 4 {
			return uint64(f.ByteOrder.Uint32(data))
		}
		return f.ByteOrder.Uint64(data)
	}

	tags := map[elf.DynTag]uint64{}
	if i := slices.IndexFunc(f.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_DYNAMIC }); i >= 0 {
		for entry := range slices.Chunk(read(f.Progs[i].Off, f.Progs[i].Filesz), 2*word) {
			if len(entry) < 2*word || number(entry) == uint64(elf.DT_NULL) {
				break
			}
			tags[elf.DynTag(number(entry))] = number(entry[word:])
		}
	}
	object := sharedObject{machine: f.Machine, class: f.Class}
	offset, named := tags[elf.DT_SONAME]
	address := tags[elf.DT_STRTAB] + offset
	for _, p := range f.Progs {
		if named && p.Type == elf.PT_LOAD && address >= p.Vaddr && address-p.Vaddr < p.Filesz {
			// The name becomes a link's, so it must be a library's in the same folder.
			name, _, ended := strings.Cut(string(read(p.Off+address-p.Vaddr, longestName)), "\x00")
			if ended && strings.Contains(name, ".so") && !strings.Contains(name, "/") {
				object.soname = name
			}
		}
	}
	return object, nil
}
