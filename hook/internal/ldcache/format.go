// Package ldcache reads and edits glibc's loader cache, /etc/ld.so.cache, and
// reads ld.so.conf. It works on bytes alone, and treats them as untrusted.
//
// A cache is a table of entries, sorted for binary search, followed by the
// strings that they point to. There are three layouts: the old table, the new
// table (the default since glibc 2.32), and the old followed by the new, which
// share their strings. Only little-endian caches are understood.
package ldcache

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
)

const (
	oldMagic      = "ld.so-1.7.0"
	oldCountAt    = 12
	oldHeaderSize = 16
	oldEntrySize  = 12

	newMagic       = "glibc-ld.so.cache1.1"
	newCountAt     = 20
	newStringsAt   = 24
	newEndianAt    = 28
	newExtensionAt = 32
	newHeaderSize  = 48
	newEntrySize   = 24

	// The fields of an entry. Only the new table has a hwcap field.
	flagsAt = 0
	nameAt  = 4
	pathAt  = 8
	hwcapAt = 16

	endianMask   = 3
	endianUnset  = 0
	endianLittle = 2

	// maxString is PATH_MAX. It bounds the work that one entry can cause.
	maxString = 4096
)

// cache is a view of a cache file. It has one table or both.
type cache struct {
	data     []byte
	old, new table
	// strings is the file offset at which the tables end.
	strings int
}

// table is one sorted array of entries.
type table struct {
	header  []byte // nil if the cache has no such table
	entries []byte
	size    int // of one entry
	base    int // the file offset from which its string offsets count
}

func (t *table) len() int { return len(t.entries) / t.size }

func (t *table) entry(i int) []byte { return t.entries[i*t.size : (i+1)*t.size] }

func field(b []byte, at int) uint32 { return binary.LittleEndian.Uint32(b[at:]) }

func setField(b []byte, at, value int) { binary.LittleEndian.PutUint32(b[at:], uint32(value)) }

func entryFlags(entry []byte) int32 { return int32(field(entry, flagsAt)) }

// needsHwcap reports whether the loader uses the entry only on some CPUs.
func needsHwcap(entry []byte) bool {
	return len(entry) == newEntrySize && binary.LittleEndian.Uint64(entry[hwcapAt:]) != 0
}

func align(n, to int) int { return (n + to - 1) / to * to }

func hasMagic(data []byte, at int, magic string) bool {
	return at <= len(data)-len(magic) && string(data[at:at+len(magic)]) == magic
}

// open locates the tables. It reads no entry.
func open(data []byte) (*cache, error) {
	c := &cache{data: data, old: table{size: oldEntrySize}, new: table{size: newEntrySize}}
	start := 0
	if hasMagic(data, 0, oldMagic) {
		if err := c.slice(&c.old, 0, oldHeaderSize, oldCountAt); err != nil {
			return nil, err
		}
		c.old.base = c.strings
		// The new header is aligned to 8 bytes, but to 4 on i386.
		if start = align(c.strings, 8); !hasMagic(data, start, newMagic) {
			start = c.strings
		}
	}
	if !hasMagic(data, start, newMagic) {
		if c.old.header == nil {
			return nil, errors.New("not a glibc loader cache")
		}
		return c, nil
	}
	if err := c.slice(&c.new, start, newHeaderSize, newCountAt); err != nil {
		return nil, err
	}
	c.new.base = start
	if endian := c.new.header[newEndianAt] & endianMask; endian != endianUnset && endian != endianLittle {
		return nil, errors.New("not a little-endian loader cache")
	}
	return c, nil
}

// slice fills t from the header at the file offset start.
func (c *cache) slice(t *table, start, headerSize, countAt int) error {
	rest := c.data[start:]
	if len(rest) < headerSize {
		return errors.New("truncated in its header")
	}
	t.header, rest = rest[:headerSize], rest[headerSize:]
	count := field(t.header, countAt)
	if room := len(rest) / t.size; uint64(count) > uint64(room) {
		return fmt.Errorf("truncated: claims %d entries and has room for %d", count, room)
	}
	t.entries = rest[:int(count)*t.size]
	c.strings = start + headerSize + len(t.entries)
	return nil
}

// searched returns the table that the loader uses.
func (c *cache) searched() *table {
	if c.new.header != nil {
		return &c.new
	}
	return &c.old
}

// span returns the file offsets of the string at one of t's offsets, without
// its NUL.
func (c *cache) span(t *table, offset uint32) (start, end int, ok bool) {
	at := int64(t.base) + int64(offset)
	if at < int64(c.strings) || at >= int64(len(c.data)) {
		return 0, 0, false
	}
	start = int(at)
	n := bytes.IndexByte(c.data[start:min(start+maxString, len(c.data))], 0)
	return start, start + n, n >= 0
}

// text returns the name or path of one of t's entries.
func (c *cache) text(t *table, entry []byte, at int) ([]byte, bool) {
	start, end, ok := c.span(t, field(entry, at))
	if !ok {
		return nil, false
	}
	return c.data[start:end:end], true
}

func errEntry(i int) error {
	return fmt.Errorf("entry %d points to no valid string", i)
}

// errDamaged adds the remedy to an error about the cache's content.
func errDamaged(err error) error {
	return fmt.Errorf("%w; run ldconfig in the image to rebuild it", err)
}
