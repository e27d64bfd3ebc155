// Package document edits JSON and TOML files as text, so that everything but
// the edited key keeps its bytes: order, comments, indentation, line ends and
// a byte order mark.
//
// Every edit is checked by parsing the result and comparing it with the
// original. An edit that would change any other key fails and changes nothing.
// The package works in memory, and touches no file.
package document

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Format is a file's syntax.
type Format string

// The formats that can be edited.
const (
	JSON Format = "json"
	TOML Format = "toml"
)

// Table is a decoded JSON object or TOML table.
type Table = map[string]any

// Key is the path from the top of a document to a value.
type Key []string

// Child returns a new key for a value below k.
func (k Key) Child(parts ...string) Key { return slices.Concat(k, parts) }

// Parent returns the key of the table that holds k.
func (k Key) Parent() Key { return k[:len(k)-1] }

// Within reports whether k is table, or lies below it.
func (k Key) Within(table Key) bool {
	return len(k) >= len(table) && slices.Equal(k[:len(table)], table)
}

// String spells k as TOML does.
func (k Key) String() string {
	parts := slices.Clone(k)
	for i, part := range parts {
		if part == "" || strings.Trim(part, bareKeyCharacters) != "" {
			parts[i] = tomlString(part)
		}
	}
	return strings.Join(parts, ".")
}

const byteOrderMark = "\ufeff"

// Document is a parsed file. A copy can be edited without affecting the original.
type Document struct {
	format Format
	bom    string
	eol    string
	text   string
	root   Table
}

// Parse reads a file's content. An empty file is an empty table. An error
// gives the line and the cause.
func Parse(format Format, data []byte) (Document, error) {
	d := Document{format: format, eol: "\n", text: string(data)}
	if strings.HasPrefix(d.text, "\xff\xfe") || strings.HasPrefix(d.text, "\xfe\xff") {
		return d, errors.New("line 1: the file is in UTF-16; save it as UTF-8")
	}
	if text, ok := strings.CutPrefix(d.text, byteOrderMark); ok {
		d.bom, d.text = byteOrderMark, text
	}
	if strings.Count(d.text, "\r\n")*2 > strings.Count(d.text, "\n") {
		d.eol = "\r\n"
	}
	var err error
	d.root, err = decode(format, d.text)
	return d, err
}

func decode(format Format, text string) (Table, error) {
	if format == JSON {
		return decodeJSON(text)
	}
	return decodeTOML(text)
}

// Bytes returns the file's content.
func (d *Document) Bytes() []byte { return []byte(d.bom + d.text) }

// HasBOM reports whether the file starts with a byte order mark.
func (d *Document) HasBOM() bool { return d.bom != "" }

// Blank reports whether the file holds neither a key nor a comment.
func (d *Document) Blank() bool {
	return len(d.root) == 0 && (d.format == JSON || strings.TrimSpace(d.text) == "")
}

// Get returns the value at key, or nil. Callers must not change it.
func (d *Document) Get(key Key) any { return Lookup(d.root, key) }

// Lookup returns what lies at key below value, or nil.
func Lookup(value any, key Key) any {
	for _, part := range key {
		table, _ := value.(Table)
		value = table[part]
	}
	return value
}

// Literal returns the value at key as the file spells it. It is empty for a
// missing key, and for a TOML table that is not written inline.
func (d *Document) Literal(key Key) string {
	value := d.locate(key)
	return d.text[value.start:value.end]
}

// Line returns the line that key's value starts on, or 0 where Literal is empty.
func (d *Document) Line(key Key) int {
	if value := d.locate(key); value != (span{}) {
		return lineAt(d.text, value.start)
	}
	return 0
}

// Value decodes what Literal returned. It is nil if literal is not valid.
func (d *Document) Value(literal string) any {
	text := "v = " + literal
	if d.format == JSON {
		text = `{"v":` + literal + "}"
	}
	root, _ := decode(d.format, text)
	return root["v"]
}

// Set gives key a value, adding any tables that lead to it.
func (d *Document) Set(key Key, value any) error {
	for n := 1; n < len(key); n++ {
		if above := d.Get(key[:n]); above != nil && !isTable(above) {
			return fmt.Errorf("line %d: %s must be a table of settings", max(d.Line(key[:n]), 1), key[:n])
		}
	}
	if d.format == JSON {
		return d.accept(key, value, setJSON(d.text, d.eol, key, value))
	}
	return d.accept(key, value, setTOML(d.text, d.eol, key, value))
}

// SetLiteral gives an existing key a value that Literal returned earlier.
func (d *Document) SetLiteral(key Key, literal string) error {
	old := d.locate(key)
	if old == (span{}) {
		return fmt.Errorf("edit %s: no such value", key)
	}
	return d.accept(key, d.Value(literal), old.replace(d.text, literal))
}

// Delete removes key and all below it. Comments on lines of their own stay.
func (d *Document) Delete(key Key) error {
	if d.format == JSON {
		return d.accept(key, nil, deleteJSON(d.text, key))
	}
	return d.accept(key, nil, deleteTOML(d.text, d.eol, key))
}

// Declares reports whether the table at key is spelt out, rather than implied by tables below it.
func (d *Document) Declares(key Key) bool {
	return d.Literal(key) != "" || d.format == TOML && slices.ContainsFunc(statements(d.text), func(s statement) bool {
		return s.header && slices.Equal(s.key, key)
	})
}

// Tidy removes the table at key if it is empty, and else a TOML header of it that has no keys.
func (d *Document) Tidy(key Key) error {
	table, ok := d.Get(key).(Table)
	switch {
	case !ok || len(key) == 0:
		return nil
	case len(table) == 0:
		return d.Delete(key)
	case d.format == TOML:
		return d.accept(key, table, deleteBareHeader(d.text, d.eol, key))
	}
	return nil
}

// accept makes text the content, if it differs only by having value at key.
func (d *Document) accept(key Key, value any, text string) error {
	root, err := decode(d.format, text)
	if err != nil || !Equal(Lookup(root, key), value) || !maps.Equal(leaves(root, key), leaves(d.root, key)) {
		return fmt.Errorf("edit %s: it cannot be changed safely; look for a key that is given twice", key)
	}
	d.text, d.root = text, root
	return nil
}

// locate returns where key's value is written, or an empty span.
func (d *Document) locate(key Key) span {
	if d.format == JSON {
		if value, depth := descend(d.text, key); depth == len(key) {
			return value
		}
	} else if s, ok := holder(statements(d.text), key); ok && len(s.key) == len(key) {
		return s.value
	}
	return span{}
}

// Equal reports whether two values hold the same settings. Empty tables and
// nulls count as absent.
func Equal(a, b any) bool { return maps.Equal(leaves(a, nil), leaves(b, nil)) }

// leaves flattens value, leaving out what lies at skip. It keeps values as
// text, in which a NaN equals itself and []string equals []any.
func leaves(value any, skip Key) map[string]string {
	found := map[string]string{}
	var walk func(Key, any)
	walk = func(key Key, value any) {
		if value == nil || skip != nil && key.Within(skip) {
			return
		}
		table, ok := value.(Table)
		if !ok {
			found[key.String()] = tomlLiteral(value)
		}
		for name, child := range table {
			walk(append(key, name), child)
		}
	}
	walk(nil, value)
	return found
}

func isTable(value any) bool {
	_, ok := value.(Table)
	return ok
}

// nest wraps value in one table for each part of key.
func nest(key Key, value any) any {
	for _, part := range slices.Backward(key) {
		value = Table{part: value}
	}
	return value
}

// span is a range of bytes in a document's text.
type span struct{ start, end int }

func (s span) replace(text, with string) string { return text[:s.start] + with + text[s.end:] }

func insert(text string, at int, what string) string { return span{at, at}.replace(text, what) }

func lineAt(text string, offset int) int { return 1 + strings.Count(text[:offset], "\n") }

func lineStart(text string, offset int) int { return strings.LastIndexByte(text[:offset], '\n') + 1 }

// skip returns the first offset from at whose byte is not in set.
func skip(text string, at int, set string) int {
	return len(text) - len(strings.TrimLeft(text[at:], set))
}

// indentAt returns the indentation of the line that holds offset.
func indentAt(text string, offset int) string {
	start := lineStart(text, offset)
	return text[start:skip(text, start, " \t")]
}
