package driver

import (
	"errors"
	"strconv"
	"strings"
)

// A record is a Driver as the memo keeps it.
type record struct {
	driver Driver
	// watched has the paths that decided the search, and stamps the sum of
	// their stamps.
	watched []string
	stamps  uint64
}

// A codec writes or reads a record as one string of numbers and counted
// strings. Decoding the same as JSON objects took half of a warm Find.
type codec struct {
	reading bool
	out     []byte
	in      string
	bad     bool
}

func (r *record) MarshalBinary() ([]byte, error) {
	var c codec
	c.record(r)
	return c.out, nil
}

func (r *record) UnmarshalBinary(data []byte) error {
	c := codec{reading: true, in: string(data)}
	c.record(r)
	if c.bad || c.in != "" {
		return errors.New("malformed record")
	}
	return nil
}

// record names each field once, for both directions.
func (c *codec) record(r *record) {
	d := &r.driver
	c.strings(&d.Platform, &d.Version, &d.NVML, &d.Root)
	codeNumber(c, &d.Machine)
	codeList(c, &d.Files, func(f *File) {
		// Content is nil or has text; it is never empty.
		content := string(f.Content)
		c.strings((*string)(&f.Kind), &f.Source, &f.Name, &f.Soname, &f.Path, &f.Target, &f.Reason, &content)
		if c.reading && content != "" {
			f.Content = []byte(content)
		}
		c.flag(&f.Is32)
		c.flag(&f.Writable)
		codeList(c, &f.Aliases, c.string)
		codeList(c, &f.Capabilities, c.string)
	})
	codeList(c, &d.Skipped, func(s *Skip) {
		c.strings(&s.Name, &s.Reason)
		c.flag(&s.Warn)
		codeList(c, &s.Capabilities, c.string)
	})
	codeList(c, &d.devices, func(dev *listedDevice) {
		c.string(&dev.pattern)
		c.flag(&dev.extra)
	})
	codeList(c, &r.watched, c.string)
	codeNumber(c, &r.stamps)
}

func codeNumber[T ~uint16 | ~uint64](c *codec, n *T) {
	if !c.reading {
		c.out = append(strconv.AppendUint(c.out, uint64(*n), 10), ':')
		return
	}
	digits, rest, ok := strings.Cut(c.in, ":")
	value, err := strconv.ParseUint(digits, 10, 64)
	*n, c.in, c.bad = T(value), rest, c.bad || !ok || err != nil
}

// length reads no count that the rest of the input could not hold.
func (c *codec) length(n int) int {
	length := uint64(n)
	codeNumber(c, &length)
	if c.reading && (c.bad || length > uint64(len(c.in))) {
		c.bad = true
		return 0
	}
	return int(length)
}

func codeList[T any](c *codec, list *[]T, item func(*T)) {
	if n := c.length(len(*list)); c.reading && n > 0 {
		*list = make([]T, n)
	}
	for i := range *list {
		item(&(*list)[i])
	}
}

func (c *codec) string(s *string) {
	if n := c.length(len(*s)); c.reading {
		*s, c.in = c.in[:n], c.in[n:]
	} else {
		c.out = append(c.out, *s...)
	}
}

func (c *codec) strings(all ...*string) {
	for _, s := range all {
		c.string(s)
	}
}

func (c *codec) flag(b *bool) {
	var n uint16
	if *b {
		n = 1
	}
	codeNumber(c, &n)
	*b = n != 0
}
