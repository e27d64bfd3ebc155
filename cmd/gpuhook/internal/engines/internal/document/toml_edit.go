package document

import (
	"maps"
	"slices"
	"strings"
)

// wholeLines runs edit on text whose last line is ended, and leaves that line as it found it.
func wholeLines(text, eol string, edit func(string) string) string {
	if text == "" || strings.HasSuffix(text, "\n") {
		return edit(text)
	}
	return strings.TrimSuffix(strings.TrimSuffix(edit(text+eol), "\n"), "\r")
}

func setTOML(text, eol string, key Key, value any) string {
	list := statements(text)
	if s, ok := holder(list, key); ok {
		return setInPair(text, s, key, value)
	}
	table, ok := value.(Table)
	if !ok {
		return wholeLines(text, eol, func(text string) string { return addLine(text, eol, list, key, value) })
	}
	text = deleteTOML(text, eol, key)
	for _, tables := range []bool{false, true} { // a table's own keys come before the tables below it
		for _, name := range slices.Sorted(maps.Keys(table)) {
			if isTable(table[name]) == tables {
				text = setTOML(text, eol, key.Child(name), table[name])
			}
		}
	}
	return text
}

// setInPair replaces the value of s, or adds to it: TOML allows no addition
// to an inline table from outside its braces.
func setInPair(text string, s statement, key Key, value any) string {
	rest := key[len(s.key):]
	if len(rest) == 0 || len(s.pairs) == 0 {
		return s.value.replace(text, tomlLiteral(nest(rest, value)))
	}
	dotted := 1 // tables that dotted keys began can only be continued by dotted keys
	for _, p := range s.pairs {
		dotted = min(max(dotted, sharedParts(p.key, key)-len(s.key)+1), len(rest))
	}
	return insert(text, s.pairs[len(s.pairs)-1].end, ", "+tomlPair(rest[:dotted], nest(rest[dotted:], value)))
}

// addLine adds a pair after the last one of its table, or under a new header.
func addLine(text, eol string, list []statement, key Key, value any) string {
	table := key.Parent()
	for _, s := range slices.Backward(list) {
		switch {
		case s.header && slices.Equal(s.key, table):
			indent := indentAt(text, s.start) + headerUnit(text, list)
			return insert(text, lineEnd(text, s.end), indent+tomlPair(key[len(table):], value)+eol)
		case !s.header && s.key.Within(table) && table.Within(s.table):
			return insert(text, lineEnd(text, s.end), indentAt(text, s.start)+tomlPair(key[len(s.table):], value)+eol)
		}
	}
	if len(table) == 0 {
		return insert(text, gapBefore(text, list, 0), tomlPair(key, value)+eol)
	}
	at := gapBefore(text, list, headerIndex(list, table))
	unit := headerUnit(text, list)
	indent := strings.Repeat(unit, len(table)-1)
	block := indent + "[" + table.String() + "]" + eol + indent + unit + tomlPair(key[len(table):], value) + eol
	if at == 0 && text != "" {
		return block + eol + text
	}
	if at > 0 {
		block = eol + block
	}
	return insert(text, at, block)
}

// headerIndex chooses the statement that a new header goes before: the first
// table below it, else whatever follows its closest relative.
func headerIndex(list []statement, table Key) int {
	index, closest := len(list), 1
	for i, s := range list {
		if s.header && s.key.Within(table) {
			return i
		}
		if shared := sharedParts(s.table, table); shared >= closest {
			index, closest = i+1, shared
		}
	}
	return index
}

// gapBefore returns the offset above the header list[i], the comment that
// touches it and the blank lines over both. Commented-out keys further up
// thus stay in the table that they were written for.
func gapBefore(text string, list []statement, i int) int {
	if i == len(list) {
		return len(text)
	}
	floor := 0
	if i > 0 {
		floor = lineEnd(text, list[i-1].end)
	}
	at := lineStart(text, list[i].start)
	for at > floor && lineAbove(text, at) != "" {
		at = lineStart(text, at-1)
	}
	for at > floor && lineAbove(text, at) == "" {
		at = lineStart(text, at-1)
	}
	return at
}

// headerUnit is the indentation per level in files that indent nested headers.
func headerUnit(text string, list []statement) string {
	for _, s := range list {
		if indent := indentAt(text, s.start); s.header && len(s.key) > 1 && indent != "" {
			return indent[:max(len(indent)/(len(s.key)-1), 1)]
		}
	}
	return ""
}

func deleteTOML(text, eol string, key Key) string {
	return wholeLines(text, eol, func(text string) string {
		for {
			cut, ok := inlineCut(statements(text), key)
			if !ok {
				break
			}
			text = cut.replace(text, "")
		}
		for _, s := range slices.Backward(statements(text)) {
			if s.key.Within(key) {
				text = linesOf(text, s).replace(text, "")
			}
		}
		return text
	})
}

func deleteBareHeader(text, eol string, key Key) string {
	return wholeLines(text, eol, func(text string) string {
		list := statements(text)
		for i, s := range list {
			if s.header && slices.Equal(s.key, key) && (i+1 == len(list) || list[i+1].header) {
				return linesOf(text, s).replace(text, "")
			}
		}
		return text
	})
}

// inlineCut finds a pair within key inside an inline table, with its comma.
func inlineCut(list []statement, key Key) (span, bool) {
	for _, s := range list {
		if len(s.key) >= len(key) || !key.Within(s.key) {
			continue
		}
		switch i := slices.IndexFunc(s.pairs, func(p statement) bool { return p.key.Within(key) }); {
		case i < 0:
			if cut, ok := inlineCut(s.pairs, key); ok {
				return cut, true
			}
		case len(s.pairs) == 1:
			return span{s.value.start + 1, s.value.end - 1}, true
		case i == 0:
			return span{s.pairs[0].start, s.pairs[1].start}, true
		default:
			return span{s.pairs[i-1].end, s.pairs[i].end}, true
		}
	}
	return span{}, false
}

// linesOf returns the lines of s. A header takes along the blank line that addLine gives it.
func linesOf(text string, s statement) span {
	lines := span{lineStart(text, s.start), lineEnd(text, s.end)}
	switch next := lineEnd(text, lines.end); {
	case s.header && lines.start > 0 && lineAbove(text, lines.start) == "":
		lines.start = lineStart(text, lines.start-1)
	case s.header && lines.start == 0 && strings.TrimSpace(text[lines.end:next]) == "":
		lines.end = next
	}
	return lines
}

func lineEnd(text string, offset int) int {
	if n := strings.IndexByte(text[offset:], '\n'); n >= 0 {
		return offset + n + 1
	}
	return len(text)
}

func lineAbove(text string, start int) string {
	return strings.TrimSpace(text[lineStart(text, start-1):start])
}

func sharedParts(a, b Key) int {
	n := 0
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return n
}
