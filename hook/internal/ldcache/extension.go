package ldcache

import "encoding/binary"

// Since glibc 2.33 the strings are followed by a directory of sections. The
// offsets in it count from the start of the file.
const (
	extensionMagic      = 0xeaa42174
	extensionCountAt    = 4
	extensionHeaderSize = 8

	sectionOffsetAt   = 8
	sectionSizeAt     = 12
	sectionHeaderSize = 16

	// tagHwcaps marks the names of the glibc-hwcaps directories, an array of the
	// new table's string offsets. Entries refer to them by index.
	tagHwcaps = 1

	// maxSections is far above the two that ldconfig writes.
	maxSections = 64
)

type section struct {
	header, data []byte
}

func (s section) holdsStrings() bool { return field(s.header, 0) == tagHwcaps }

// extension returns the cache's sections, and the file offset at which the last
// string that they refer to ends. The loader ignores a malformed extension and
// still uses the tables, so that is no error here either.
func (c *cache) extension() (sections []section, stringsEnd int) {
	if c.new.header == nil {
		return nil, 0
	}
	at := uint64(field(c.new.header, newExtensionAt))
	size := uint64(len(c.data))
	if at == 0 || at%4 != 0 || at+extensionHeaderSize > size || field(c.data[at:], 0) != extensionMagic {
		return nil, 0
	}
	count := uint64(field(c.data[at:], extensionCountAt))
	at += extensionHeaderSize
	if count > maxSections || at+count*sectionHeaderSize > size {
		return nil, 0
	}
	var total uint64
	for ; count > 0; count, at = count-1, at+sectionHeaderSize {
		header := c.data[at : at+sectionHeaderSize]
		start, n := uint64(field(header, sectionOffsetAt)), uint64(field(header, sectionSizeAt))
		// Overlapping sections would multiply the size of the copy.
		if total += n; start+n > size || total > size {
			return nil, 0
		}
		s := section{header: header, data: c.data[start : start+n]}
		for i := 0; s.holdsStrings() && i+4 <= len(s.data); i += 4 {
			_, end, ok := c.span(&c.new, field(s.data, i))
			if !ok {
				return nil, 0
			}
			stringsEnd = max(stringsEnd, end+1)
		}
		sections = append(sections, s)
	}
	return sections, stringsEnd
}

// appendExtension appends sections to the aligned out, and moves the string
// offsets in them by shift.
func appendExtension(out []byte, sections []section, shift int) []byte {
	out = binary.LittleEndian.AppendUint32(out, extensionMagic)
	out = binary.LittleEndian.AppendUint32(out, uint32(len(sections)))
	directory := len(out)
	for _, s := range sections {
		out = append(out, s.header...)
	}
	for i, s := range sections {
		out = pad(out)
		start := len(out)
		setField(out, directory+i*sectionHeaderSize+sectionOffsetAt, start)
		out = append(out, s.data...)
		for at := start; s.holdsStrings() && at+4 <= len(out); at += 4 {
			setField(out, at, int(field(out, at))+shift)
		}
	}
	return out
}

// pad aligns the end of out as the extension and its sections need.
func pad(out []byte) []byte {
	return append(out, make([]byte, align(len(out), 4)-len(out))...)
}
