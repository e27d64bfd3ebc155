package ldcache

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
)

// Merge returns the cache data with the entries of add in it, and without those
// whose path drop selects. drop may be nil, and must not keep or change its
// argument.
//
// An added entry wins over any other of its name, glibc-hwcaps ones included;
// within add the first wins. Every other entry is kept and resolves as before.
// The cache keeps its layout, and empty data becomes the combined one, which
// every glibc reads. Repeating a merge on its result gives the same bytes.
func Merge(data []byte, add []Entry, drop func(path []byte) bool) ([]byte, error) {
	added, addedStrings, err := prepare(add)
	if err != nil {
		return nil, err
	}
	if len(data) == 0 {
		data = emptyCache()
	}
	c, err := open(data)
	if err != nil {
		return nil, errDamaged(err)
	}
	oldPlan, err := c.plan(&c.old, added, drop)
	if err != nil {
		return nil, errDamaged(err)
	}
	newPlan, err := c.plan(&c.new, added, drop)
	if err != nil {
		return nil, errDamaged(err)
	}
	// The strings are copied as one block. Ours go last, so cutting the block
	// after the last one in use removes those of an earlier merge.
	sections, end := c.extension()
	keptStrings := data[c.strings:max(c.strings, end, oldPlan.stringsEnd, newPlan.stringsEnd)]

	// The old table's string offsets count from its end, and the new table's
	// from its header, which starts there.
	base := oldPlan.size()
	stringsAt := newPlan.size()
	addedAt := stringsAt + len(keptStrings)
	out := make([]byte, 0, len(data)+(len(added)+1)*(oldEntrySize+newEntrySize)+len(addedStrings)+16)
	out = oldPlan.appendTable(out, oldCountAt, stringsAt-(c.strings-c.old.base), addedAt)
	shift := stringsAt - (c.strings - c.new.base)
	out = newPlan.appendTable(out, newCountAt, shift, addedAt)
	out = append(append(out, keptStrings...), addedStrings...)
	if c.new.header == nil {
		return out, nil
	}
	setField(out, base+newStringsAt, len(keptStrings)+len(addedStrings))
	setField(out, base+newExtensionAt, 0)
	if len(sections) > 0 {
		out = pad(out)
		setField(out, base+newExtensionAt, len(out))
		out = appendExtension(out, sections, shift)
	}
	return out, nil
}

func emptyCache() []byte {
	data := make([]byte, oldHeaderSize+newHeaderSize)
	copy(data, oldMagic)
	copy(data[oldHeaderSize:], newMagic)
	data[oldHeaderSize+newEndianAt] = endianLittle
	return data
}

// addition is an entry to add, with the offsets of its strings among the added.
type addition struct {
	name, path     []byte
	nameAt, pathAt int
	flags          int32
}

// prepare returns the entries in the order of a table, and their strings.
func prepare(add []Entry) ([]addition, []byte, error) {
	size := 0
	for _, e := range add {
		size += len(e.Name) + len(e.Path) + 2
	}
	added, block := make([]addition, len(add)), make([]byte, 0, size)
	put := func(s string) ([]byte, int) {
		at := len(block)
		block = append(append(block, s...), 0)
		return block[at : at+len(s)], at
	}
	for i, e := range add {
		if !storable(e.Name) || !storable(e.Path) {
			return nil, nil, fmt.Errorf("add %.100q at %.100q: empty, too long or holds a NUL", e.Name, e.Path)
		}
		a := &added[i]
		a.flags = e.Flags
		a.name, a.nameAt = put(e.Name)
		a.path, a.pathAt = put(e.Path)
	}
	slices.SortStableFunc(added, func(a, b addition) int { return compare(b.name, a.name, a.flags) })
	return added, block, nil
}

func storable(s string) bool {
	return s != "" && len(s) < maxString && !strings.Contains(s, "\x00")
}

// tablePlan describes a table after the merge.
type tablePlan struct {
	table *table
	kept  []int32 // the indexes of the entries that stay
	added []addition
	// before holds, for each addition, the position in kept that it precedes.
	before []int
	// even is set for an old table that a new one follows. ldconfig aligns the
	// new header by repeating the last entry of an odd number.
	even bool
	// stringsEnd is the file offset at which the kept entries' strings end.
	stringsEnd int
}

func (c *cache) plan(t *table, added []addition, drop func(path []byte) bool) (tablePlan, error) {
	p := tablePlan{table: t}
	if t.header == nil {
		return p, nil
	}
	p.added, p.even = added, t != c.searched()
	n := t.len()
	if p.even && n >= 2 && bytes.Equal(t.entry(n-1), t.entry(n-2)) {
		n--
	}
	p.kept = make([]int32, 0, n)
	for i := range n {
		entry := t.entry(i)
		_, nameOK := c.text(t, entry, nameAt)
		path, pathOK := c.text(t, entry, pathAt)
		if !nameOK || !pathOK {
			return p, errEntry(i)
		}
		if drop == nil || !drop(path) {
			p.kept = append(p.kept, int32(i))
		}
	}
	for _, a := range added {
		c.removeCopies(&p, a)
	}
	p.before = make([]int, len(added))
	last := 0
	for i, a := range added {
		// The loader takes the first usable entry of a name. max keeps the
		// positions in order even if the image's table is not.
		first, _ := c.named(t, len(p.kept), p.keptEntry, a.name, a.flags)
		last = max(last, first)
		p.before[i] = last
	}
	if len(p.kept) > 0 {
		var highest uint32
		for i := range p.kept {
			entry := p.keptEntry(i)
			highest = max(highest, field(entry, nameAt), field(entry, pathAt))
		}
		_, end, _ := c.span(t, highest)
		p.stringsEnd = end + 1
	}
	return p, nil
}

// removeCopies removes the kept entries that say the same as a.
func (c *cache) removeCopies(p *tablePlan, a addition) {
	t := p.table
	first, end := c.named(t, len(p.kept), p.keptEntry, a.name, a.flags)
	others := slices.DeleteFunc(p.kept[first:end], func(i int32) bool {
		entry := t.entry(int(i))
		if entryFlags(entry) != a.flags || needsHwcap(entry) {
			return false
		}
		name, _ := c.text(t, entry, nameAt)
		path, _ := c.text(t, entry, pathAt)
		return bytes.Equal(name, a.name) && bytes.Equal(path, a.path)
	})
	p.kept = slices.Delete(p.kept, first+len(others), end)
}

func (p *tablePlan) keptEntry(i int) []byte { return p.table.entry(int(p.kept[i])) }

func (p *tablePlan) count() int {
	n := len(p.kept) + len(p.added)
	if p.even {
		return align(n, 2)
	}
	return n
}

func (p *tablePlan) size() int { return len(p.table.header) + p.count()*p.table.size }

// appendTable appends the table. The kept entries' string offsets move by shift,
// and the added strings start at the offset addedAt.
func (p *tablePlan) appendTable(out []byte, countAt, shift, addedAt int) []byte {
	t := p.table
	if t.header == nil {
		return out
	}
	start := len(out)
	out = append(out, make([]byte, p.size())...)
	copy(out[start:], t.header)
	setField(out, start+countAt, p.count())
	rest := out[start+len(t.header):]
	for kept, added := 0, 0; kept < len(p.kept) || added < len(p.added); rest = rest[t.size:] {
		if added < len(p.added) && p.before[added] == kept {
			a := &p.added[added]
			setField(rest, flagsAt, int(a.flags))
			setField(rest, nameAt, addedAt+a.nameAt)
			setField(rest, pathAt, addedAt+a.pathAt)
			added++
			continue
		}
		entry := p.keptEntry(kept)
		copy(rest, entry)
		setField(rest, nameAt, int(field(entry, nameAt))+shift)
		setField(rest, pathAt, int(field(entry, pathAt))+shift)
		kept++
	}
	if len(rest) > 0 {
		copy(rest, out[len(out)-2*t.size:])
	}
	return out
}
