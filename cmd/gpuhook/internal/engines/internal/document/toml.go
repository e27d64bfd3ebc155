package document

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
)

const bareKeyCharacters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-"

func decodeTOML(text string) (Table, error) {
	root := Table{}
	err := toml.Unmarshal([]byte(text), &root)
	if decodeErr, ok := errors.AsType[*toml.DecodeError](err); ok {
		return nil, explainTOML(text, decodeErr)
	}
	return root, err
}

func explainTOML(text string, err *toml.DecodeError) error {
	line, column := err.Position()
	at := 0
	for range line - 1 {
		at = lineEnd(text, at)
	}
	rest := text[min(at+column-1, len(text)):]
	switch r, size := utf8.DecodeRuneInString(rest); {
	case size > 1 && !unicode.IsControl(r): // the parser would name the character's first byte
		return fmt.Errorf("line %d: invalid character %#U; TOML takes plain quotes and spaces", line, r)
	case r == '\r' && !strings.HasPrefix(rest, "\r\n"):
		return fmt.Errorf("line %d: a line ends in CR alone; save the file with LF or CRLF line ends", line)
	}
	return fmt.Errorf("line %d: %s", line, strings.TrimPrefix(err.Error(), "toml: "))
}

// statement is a [header], or a key = value pair.
type statement struct {
	span
	header bool
	key    Key // from the top of the document
	table  Key // of the header or inline table that it is written in
	value  span
	inline bool        // the value is an inline table
	pairs  []statement // of that inline table
}

// statements lists the top level of text that is known to be valid.
func statements(text string) []statement {
	var parser unstable.Parser
	parser.Reset([]byte(text))
	var list []statement
	var table Key
	for parser.NextExpression() {
		node := parser.Expression()
		if node.Kind == unstable.KeyValue {
			list = append(list, pair(text, table, node))
			continue
		}
		var name span
		table, name = keyOf(node)
		list = append(list, statement{span: name, header: true, key: table, table: table})
	}
	return list
}

func pair(text string, table Key, node *unstable.Node) statement {
	key, name := keyOf(node)
	end := int(node.Raw.Offset + node.Raw.Length)
	s := statement{
		span: span{name.start, end}, key: table.Child(key...), table: table,
		value: span{skip(text, name.end, " \t="), end}, inline: node.Value().Kind == unstable.InlineTable,
	}
	for children := node.Value().Children(); s.inline && children.Next(); {
		s.pairs = append(s.pairs, pair(text, s.key, children.Node()))
	}
	return s
}

func keyOf(node *unstable.Node) (key Key, name span) {
	for parts := node.Key(); parts.Next(); {
		part := parts.Node()
		if key == nil {
			name.start = int(part.Raw.Offset)
		}
		key = append(key, string(part.Data))
		name.end = int(part.Raw.Offset + part.Raw.Length)
	}
	return key, name
}

// holder returns the innermost pair that is key, or whose value must hold it.
func holder(list []statement, key Key) (statement, bool) {
	for _, s := range list {
		if !s.header && key.Within(s.key) {
			if inner, ok := holder(s.pairs, key); ok {
				return inner, true
			}
			return s, true
		}
	}
	return statement{}, false
}

// tomlLiteral writes a value on one line in TOML 1.0, which every engine
// reads. Strings get double quotes, as in the files that the engines ship.
func tomlLiteral(value any) string {
	var parts []string
	switch value := value.(type) {
	case string:
		return tomlString(value)
	case []string:
		for _, element := range value {
			parts = append(parts, tomlString(element))
		}
		return "[" + strings.Join(parts, ", ") + "]"
	case []any:
		for _, element := range value {
			parts = append(parts, tomlLiteral(element))
		}
		return "[" + strings.Join(parts, ", ") + "]"
	case Table:
		for _, name := range slices.Sorted(maps.Keys(value)) {
			parts = append(parts, tomlPair(Key{name}, value[name]))
		}
		return "{ " + strings.Join(parts, ", ") + " }"
	case bool, int, int64, json.Number:
		return fmt.Sprint(value)
	}
	line, _ := toml.Marshal(Table{"v": value}) // a failure leaves nothing, which fails the edit's check
	return strings.TrimSpace(strings.TrimPrefix(string(line), "v = "))
}

func tomlPair(key Key, value any) string { return key.String() + " = " + tomlLiteral(value) }

func tomlString(s string) string {
	out := []byte{'"'}
	for _, r := range s {
		switch {
		case r == '"' || r == '\\':
			out = append(out, '\\', byte(r))
		case unicode.IsControl(r):
			out = fmt.Appendf(out, `\u%04X`, r)
		default:
			out = append(out, string(r)...)
		}
	}
	return string(append(out, '"'))
}
