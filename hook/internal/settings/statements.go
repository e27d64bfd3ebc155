package settings

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
)

// A statement is a table's header or a key with its value. A file is taken
// apart into these only when something is wrong with it.
type statement struct {
	// first and last are line numbers.
	first, last int
	// key is the whole dotted path, in lower case as the decoder ignores case.
	// Under [[a.b]] it starts with "a.b[0]", "a.b[1]" and so on.
	key string
	// alone is a document that holds only this statement, in its table. It is
	// nil if the statement is not valid TOML.
	alone []byte
}

type statements []statement

// split reads as much as it can: after a syntax error it goes on at the next line.
func split(data []byte) statements {
	var (
		list   statements
		parser unstable.Parser
		// table is the prefix of the keys that follow, and header is its line.
		table, header string
		rows          = map[string]int{}
		// end is the offset after this line, and next the one after the last valid statement.
		number, end, next int
	)
	for line := range bytes.Lines(data) {
		start := end
		end, number = end+len(line), number+1
		text := bytes.TrimSpace(line)
		if start < next || len(text) == 0 || text[0] == '#' {
			continue
		}
		s := statement{first: number, last: number}
		parser.Reset(data[start:])
		switch valid := parser.NextExpression(); {
		case !valid && text[0] == '[':
			// The keys that follow must not be taken for those of the table before.
			table, header = "?.", "['?']"
		case !valid:
			name, _, found := bytes.Cut(text, []byte("="))
			if parser.Reset(fmt.Appendf(nil, "%s= 0", name)); found && parser.NextExpression() && parser.Expression().Kind == unstable.KeyValue {
				s.key = table + keyOf(parser.Expression())
			}
		case parser.Expression().Kind == unstable.KeyValue:
			node := parser.Expression()
			raw := parser.Raw(node.Raw)
			s.key, s.alone = table+keyOf(node), fmt.Appendf(nil, "%s\n%s", header, raw)
			s.last += bytes.Count(raw, []byte("\n"))
			next = start + int(node.Raw.Offset+node.Raw.Length)
		default:
			s.key, s.alone = keyOf(parser.Expression()), text
			if name := s.key; parser.Expression().Kind == unstable.ArrayTable {
				s.key = fmt.Sprintf("%s[%d]", name, rows[name])
				rows[name]++
			}
			table, header = s.key+".", string(text)
		}
		list = append(list, s)
	}
	return list
}

func keyOf(node *unstable.Node) string {
	var parts []string
	for key := node.Key(); key.Next(); {
		parts = append(parts, string(key.Node().Data))
	}
	return strings.ToLower(strings.Join(parts, "."))
}

// lineOf returns the line that sets a key, or else that of the innermost table
// or inline value that holds it.
func (list statements) lineOf(key string) int {
	key = strings.ToLower(key)
	line, longest := 1, 0
	for _, s := range list {
		rest, within := strings.CutPrefix(key, s.key)
		switch {
		case s.key == key, strings.HasPrefix(s.key, key+"."), strings.HasPrefix(s.key, key+"["):
			return s.first
		case within && len(s.key) > longest && strings.ContainsAny(rest[:1], ".["):
			line, longest = s.first, len(s.key)
		}
	}
	return line
}

// keyAt returns the key to which the file's first error belongs, or "". Where
// an invalid statement ends is unknown, so it takes in the lines after it.
func (list statements) keyAt(line int) string {
	for _, s := range list {
		if s.first <= line && (line <= s.last || s.alone == nil) {
			return s.key
		}
	}
	return ""
}

// values returns what the valid statements set, by dotted key. Of a repeated
// key the first counts.
func (list statements) values() map[string]any {
	values := map[string]any{}
	for _, s := range slices.Backward(list) {
		var tables map[string]any
		if toml.Unmarshal(s.alone, &tables) == nil {
			flatten(values, "", tables)
		}
	}
	return values
}
