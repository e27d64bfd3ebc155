package ldcache

import "sort"

// Entry maps a library's name to its file.
type Entry struct {
	Name, Path string
	// Flags names the ABI whose loader uses the entry. See [Flags].
	Flags int32
}

// Parse returns the entries that `ldconfig -p` would list, in the same order.
// Empty data is an empty cache.
func Parse(data []byte) ([]Entry, error) {
	if len(data) == 0 {
		return nil, nil
	}
	c, err := open(data)
	if err != nil {
		return nil, errDamaged(err)
	}
	t := c.searched()
	// Entries can share strings, so a copy for each could dwarf the input.
	text := string(data)
	entries := make([]Entry, t.len())
	for i := range entries {
		entry := t.entry(i)
		name, nameEnd, nameOK := c.span(t, field(entry, nameAt))
		path, pathEnd, pathOK := c.span(t, field(entry, pathAt))
		if !nameOK || !pathOK {
			return nil, errDamaged(errEntry(i))
		}
		entries[i] = Entry{Name: text[name:nameEnd], Path: text[path:pathEnd], Flags: entryFlags(entry)}
	}
	return entries, nil
}

// Lookup returns the file that the loader which looks for flags finds under
// name. It cannot know the CPU, so it returns a build for particular CPUs
// (glibc-hwcaps) only when there is no other. A damaged cache holds nothing.
func Lookup(data []byte, name string, flags int32) (path string, ok bool) {
	c, err := open(data)
	if err != nil {
		return "", false
	}
	t, want := c.searched(), []byte(name)
	var found []byte
	first, end := c.named(t, t.len(), t.entry, want, flags)
	for i := first; i < end; i++ {
		entry := t.entry(i)
		file, valid := c.text(t, entry, pathAt)
		switch {
		case !valid || !accepts(flags, entryFlags(entry)):
		case !needsHwcap(entry):
			return string(file), true
		case !ok:
			found, ok = file, true
		}
	}
	return string(found), ok
}

// named returns the range that has name among n sorted entries of t. If it is
// empty, it marks where the name belongs.
func (c *cache) named(t *table, n int, entry func(int) []byte, name []byte, flags int32) (first, end int) {
	order := func(i int) int {
		have, _ := c.text(t, entry(i), nameAt)
		return compare(have, name, flags)
	}
	first = sort.Search(n, func(i int) bool { return order(i) <= 0 })
	return first, first + sort.Search(n-first, func(i int) bool { return order(first+i) < 0 })
}
