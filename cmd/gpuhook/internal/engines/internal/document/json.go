package document

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"
)

const jsonSpace = " \t\r\n"

// decodeJSON is as strict as dockerd, which takes no comment or trailing comma.
func decodeJSON(text string) (Table, error) {
	start := skip(text, 0, jsonSpace)
	if start == len(text) {
		return Table{}, nil
	}
	if err := json.Unmarshal([]byte(text), new(json.RawMessage)); err != nil {
		return nil, explainJSON(text, err)
	}
	if text[start] != '{' {
		return nil, fmt.Errorf("line %d: the file must hold one object, in { }", lineAt(text, start))
	}
	var root Table
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	err := decoder.Decode(&root)
	return root, err
}

func explainJSON(text string, err error) error {
	syntax, ok := errors.AsType[*json.SyntaxError](err)
	if !ok {
		return err
	}
	at := max(int(syntax.Offset)-1, 0)
	before := strings.TrimRight(text[:at], jsonSpace)
	// Unlike Unmarshal, a Decoder has an error of its own for a text that is cut short.
	streamErr := json.NewDecoder(strings.NewReader(text)).Decode(new(json.RawMessage))
	switch r, _ := utf8.DecodeRuneInString(text[at:]); {
	case errors.Is(streamErr, io.ErrUnexpectedEOF):
		err = errors.New("the file ends before its last closing brace")
	case r == '/' || r == '#':
		err = errors.New("JSON allows no comments")
	case (r == '}' || r == ']') && strings.HasSuffix(before, ","):
		at, err = len(before), fmt.Errorf("JSON allows no comma before %q", r)
	case r >= utf8.RuneSelf:
		err = fmt.Errorf("invalid character %#U; JSON takes plain quotes and spaces", r)
	}
	return fmt.Errorf("line %d: %w", lineAt(text, at), err)
}

// member is one "name": value pair of an object.
type member struct {
	name  string
	start int
	value span
}

// members lists the object at object, in text that is known to be valid.
func members(text string, object span) (found []member) {
	if parsed := gjson.Parse(text[object.start:object.end]); parsed.IsObject() {
		for name, value := range parsed.ForEach {
			start := object.start + value.Index
			found = append(found, member{name.Str, object.start + name.Index, span{start, start + len(value.Raw)}})
		}
	}
	return found
}

func indexMember(list []member, name string) int {
	return slices.IndexFunc(list, func(m member) bool { return m.name == name })
}

// descend follows key as far as it exists, and returns that value and its depth.
func descend(text string, key Key) (span, int) {
	start := skip(text, 0, jsonSpace)
	value := span{start, start + len(strings.Trim(text, jsonSpace))}
	for depth, name := range key {
		list := members(text, value)
		i := indexMember(list, name)
		if i < 0 {
			return value, depth
		}
		value = list[i].value
	}
	return value, len(key)
}

func setJSON(text, eol string, key Key, value any) string {
	if strings.Trim(text, jsonSpace) == "" {
		text = "{}" + eol
	}
	unit := indentUnit(text)
	target, depth := descend(text, key)
	list := members(text, target)
	if depth == len(key) || len(list) == 0 {
		return target.replace(text, jsonLiteral(nest(key[depth:], value), indentAt(text, target.start), unit, eol))
	}
	last := list[len(list)-1]
	gap := text[len(strings.TrimRight(text[:last.start], jsonSpace)):last.start]
	if !strings.Contains(gap, "\n") {
		unit = ""
	} else if gap = eol + indentAt(text, last.start); unit == "" {
		unit = "  "
	}
	literal := jsonLiteral(nest(key[depth+1:], value), indentAt(text, last.start), unit, eol)
	return insert(text, last.value.end, ","+gap+jsonLiteral(key[depth], "", "", eol)+": "+literal)
}

// indentUnit is one level of the file's indentation: nothing in a one-line file.
func indentUnit(text string) string {
	root, _ := descend(text, nil)
	if list := members(text, root); len(list) > 0 {
		return indentAt(text, list[0].start)
	}
	return "  "
}

// jsonLiteral returns nothing for a value that JSON cannot hold, which fails the edit's check.
func jsonLiteral(value any, indent, unit, eol string) string {
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	if unit != "" {
		encoder.SetIndent(indent, unit)
	}
	if encoder.Encode(value) != nil {
		return ""
	}
	return strings.ReplaceAll(strings.TrimSuffix(out.String(), "\n"), "\n", eol)
}

func deleteJSON(text string, key Key) string {
	object, depth := descend(text, key.Parent())
	list := members(text, object)
	switch i := indexMember(list, key[len(key)-1]); {
	case i < 0 || depth < len(key)-1:
		return text
	case len(list) == 1:
		return object.replace(text, "{}")
	case i == 0:
		return span{list[0].start, list[1].start}.replace(text, "")
	default:
		return span{list[i-1].value.end, list[i].value.end}.replace(text, "")
	}
}
