package compatnote

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"testing"
)

// library returns an ELF file whose one note holds text.
func library(section, text string) []byte {
	const body = 64 + 2*64
	note := "\x04\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00NVD\x00" + text + "\x00"
	header := elf.Header64{Shoff: 64, Shnum: 2}
	copy(header.Ident[:], elf.ELFMAG+"\x02\x01")
	data, _ := binary.Append(nil, binary.LittleEndian, header)
	data, _ = binary.Append(data, binary.LittleEndian, []elf.Section64{
		{Off: body + uint64(len(note))}, {Type: uint32(elf.SHT_NOTE), Off: body, Size: uint64(len(note))},
	})
	return append(data, note+section...)
}

const sound = `{"driver": [535, 550], "device": [2]}`

func TestRead(t *testing.T) {
	for want, file := range map[string][]byte{
		"{[535 550] [2]} <nil>":                         library(sectionName, sound),
		"{[] []} " + ErrNone.Error():                    library(sectionName, sound+string(make([]byte, maxNote))),
		"{[] []} it is cut short":                       library(sectionName, sound)[:100],
		"{[] []} its note is malformed: unexpected EOF": library(sectionName, sound[:9]),
	} {
		if note, err := Read(bytes.NewReader(file)); fmt.Sprint(note, " ", err) != want {
			t.Errorf("got %v %v, want %s", note, err, want)
		}
	}
}

type counter struct {
	*bytes.Reader
	asked int
}

func (c *counter) ReadAt(p []byte, offset int64) (int, error) {
	c.asked += len(p)
	return c.Reader.ReadAt(p, offset)
}

func FuzzRead(f *testing.F) {
	f.Add(library(sectionName, sound))
	f.Add(library(".note.other\x00", sound))
	f.Fuzz(func(t *testing.T, file []byte) {
		c := &counter{Reader: bytes.NewReader(file)}
		if _, _ = Read(c); c.asked > 128<<10 {
			t.Errorf("the file made us read %d bytes", c.asked)
		}
	})
}
