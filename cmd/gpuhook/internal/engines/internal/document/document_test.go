package document

import (
	"bytes"
	"strings"
	"testing"
)

func parse(t *testing.T, format Format, text string) Document {
	t.Helper()
	d, err := Parse(format, []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return d
}

// Each row adds a.b to before; deleting what was added must bring before back.
var additions = []struct {
	name          string
	format        Format
	value         any
	before, after string
}{
	{"empty object", JSON, 1, "{}\n", "{\n  \"a\": {\n    \"b\": 1\n  }\n}\n"},
	{"one line", JSON, Table{"c": "<é>"}, `{"x": 1.0}`, `{"x": 1.0,"a": {"b":{"c":"<é>"}}}`},
	{"tabs, CRLF and BOM", JSON, true, "\ufeff{\r\n\t\"x\": [1, 2]\r\n}", "\ufeff{\r\n\t\"x\": [1, 2],\r\n\t\"a\": {\r\n\t\t\"b\": true\r\n\t}\r\n}"},
	{"existing object", JSON, 1, "{\n    \"a\": {\n        \"z\": 0\n    },\n    \"x\": 2\n}\n", "{\n    \"a\": {\n        \"z\": 0,\n        \"b\": 1\n    },\n    \"x\": 2\n}\n"},
	{"escaped name", JSON, 1, `{ "\u0061": { "z": "}" } }`, `{ "\u0061": { "z": "}", "b": 1 } }`},

	{"empty file", TOML, "x\"\\\n", "", "[a]\nb = \"x\\\"\\\\\\u000A\"\n"},
	{"no final newline", TOML, 1, "x = 1 # é", "x = 1 # é\n\n[a]\nb = 1"},
	{"CRLF and BOM", TOML, 1, "\ufeff[a]\r\n\tz = 0 # c\r\n", "\ufeff[a]\r\n\tz = 0 # c\r\n\tb = 1\r\n"},
	{"bare header", TOML, 1, "[ 'a' ] # c\n[x]\n", "[ 'a' ] # c\nb = 1\n[x]\n"},
	{"after a long value", TOML, 1, "[a]\nz = '''\n[x]\n'''\n\n[x]\n", "[a]\nz = '''\n[x]\n'''\nb = 1\n\n[x]\n"},
	{"before tables below", TOML, 1, "x = 1\n\n# about c\n[a.c]\n", "x = 1\n\n[a]\nb = 1\n\n# about c\n[a.c]\n"},
	{"before the first line", TOML, 1, "[a.c]\n", "[a]\nb = 1\n\n[a.c]\n"},
	{"dotted keys", TOML, 1, "a.z = 0\nx = 1\n", "a.z = 0\na.b = 1\nx = 1\n"},
	{"table under dotted keys", TOML, Table{"c": 1}, "a.z = 0\n", "a.z = 0\n\n[a.b]\nc = 1\n"},
	{"inline table", TOML, Table{"c": []string{"d"}}, "a = { z = 0 } # c\n", "a = { z = 0, b = { c = [\"d\"] } } # c\n"},
	{"array of tables", TOML, 1, "[[a.l]]\nb = 2\n", "[a]\nb = 1\n\n[[a.l]]\nb = 2\n"},
	{
		"indented, with a commented-out key", TOML,
		Table{"c": Table{"d": 1}, "e": 2},
		"[a]\n  [a.z]\n    k = 1\n    # l = 2\n\n# about x\n[x]\n",
		"[a]\n  [a.z]\n    k = 1\n    # l = 2\n\n  [a.b]\n    e = 2\n\n    [a.b.c]\n      d = 1\n\n# about x\n[x]\n",
	},
}

func TestAddAndDelete(t *testing.T) {
	for _, tc := range additions {
		t.Run(string(tc.format)+"/"+tc.name, func(t *testing.T) {
			d := parse(t, tc.format, tc.before)
			declared := d.Declares(Key{"a"})
			if err := d.Set(Key{"a", "b"}, tc.value); err != nil || string(d.Bytes()) != tc.after {
				t.Fatalf("set: %v\n got %q\nwant %q", err, d.Bytes(), tc.after)
			}
			err := d.Delete(Key{"a", "b"})
			if err == nil && !declared {
				err = d.Tidy(Key{"a"})
			}
			if err != nil || string(d.Bytes()) != tc.before {
				t.Fatalf("delete: %v\n got %q\nwant %q", err, d.Bytes(), tc.before)
			}
		})
	}
}

func TestReplaceAndRestoreLiteral(t *testing.T) {
	for _, tc := range []struct {
		format        Format
		before, after string
	}{
		{JSON, "{\"a\":\n{\"b\" : \"\\u0072unc\" }}", "{\"a\":\n{\"b\" : \"new\" }}"},
		{TOML, "[a]\nb\t=\t'runc' # why\n", "[a]\nb\t=\t\"new\" # why\n"},
		{TOML, "\na = {x = 1, \"b\" = [\n 1, # one\n]}\n", "\na = {x = 1, \"b\" = \"new\"}\n"},
	} {
		d, key := parse(t, tc.format, tc.before), Key{"a", "b"}
		old := d.Literal(key)
		if err := d.Set(key, "new"); err != nil || string(d.Bytes()) != tc.after || d.Line(key) != 2 {
			t.Errorf("set in %q: %q on line %d, %v", tc.before, d.Bytes(), d.Line(key), err)
		}
		if err := d.SetLiteral(key, old); err != nil || string(d.Bytes()) != tc.before {
			t.Errorf("restore %q: %q, %v", tc.before, d.Bytes(), err)
		}
	}
}

func TestMalformedFiles(t *testing.T) {
	for _, tc := range []struct {
		format     Format
		text, want string
	}{
		{JSON, "{\n  // note\n}", "line 2: JSON allows no comments"},
		{JSON, "{\n\"a\": 1,\n\n}", "line 2: JSON allows no comma before '}'"},
		{JSON, "{\n\"a\": 1\n\"b\": 2}", `line 3: invalid character '"' after object key:value pair`},
		{JSON, "{\n“a”: 1}", "line 2: invalid character U+201C '“'; JSON takes plain quotes and spaces"},
		{JSON, "{\n\"a\": {}\n", "line 2: the file ends before its last closing brace"},
		{JSON, "{}\n{}", "line 2: invalid character '{' after top-level value"},
		{JSON, "\n[]", "line 2: the file must hold one object, in { }"},
		{JSON, "\xff\xfe{\x00", "line 1: the file is in UTF-16; save it as UTF-8"},
		{TOML, "a = 1\r\n[b\r\n", "line 2: expected ']' to close table name"},
		{TOML, "a = 1\nb =\u00a02", "line 2: invalid character U+00A0; TOML takes plain quotes and spaces"},
		{TOML, "# c\ra = 1\r", "line 1: a line ends in CR alone; save the file with LF or CRLF line ends"},
		{TOML, "a = 1\n\na = 2\n", "line 3: key a is already defined"},
		{TOML, "[a]\n[b]\n[a]\n", "line 3: table a already exists"},
	} {
		if _, err := Parse(tc.format, []byte(tc.text)); err == nil || err.Error() != tc.want {
			t.Errorf("%q: got %v, want %s", tc.text, err, tc.want)
		}
	}
}

func TestRefusedEditsChangeNothing(t *testing.T) {
	for _, tc := range []struct {
		format     Format
		text, want string
	}{
		{JSON, "{\n\"a\": []}", "line 2: a must be a table of settings"},
		{TOML, "\n\na = 'b'", "line 3: a must be a table of settings"},
		{JSON, `{"a": {}, "a": {"z": 1}}`, "edit a.b: it cannot be changed safely; look for a key that is given twice"},
	} {
		d := parse(t, tc.format, tc.text)
		if err := d.Set(Key{"a", "b"}, 1); err == nil || err.Error() != tc.want || string(d.Bytes()) != tc.text {
			t.Errorf("%q: got %v and %q, want %s", tc.text, err, d.Bytes(), tc.want)
		}
	}
}

func FuzzJSON(f *testing.F) { fuzzEdits(f, JSON) }

func FuzzTOML(f *testing.F) { fuzzEdits(f, TOML) }

// fuzzEdits requires that any file that parses can be edited, unless a table is
// missing where one is needed or a JSON name is repeated, and that deleting undoes adding.
func fuzzEdits(f *testing.F, format Format) {
	for _, tc := range additions {
		if tc.format == format {
			f.Add([]byte(tc.before))
			f.Add([]byte(tc.after))
		}
	}
	f.Add([]byte(`{"a": null, "f": 1e999}`))
	f.Add([]byte("a = {b.z = nan, t = 1979-05-27T07:32:00+01:00}"))
	key, value := Key{"a", "b", "c"}, Table{"path": "/x", "options": Table{"on": true}}
	f.Fuzz(func(t *testing.T, data []byte) {
		original, err := Parse(format, data)
		if err != nil {
			if !strings.HasPrefix(err.Error(), "line ") {
				t.Fatalf("no line in %q", err)
			}
			return
		}
		if !bytes.Equal(original.Bytes(), data) {
			t.Fatalf("parsing changed the file to %q", original.Bytes())
		}
		d := original
		if err := d.Set(key, value); err != nil {
			repeated := func(name string) bool { return format == JSON && bytes.Count(data, []byte(name+`"`)) > 1 }
			if !strings.Contains(err.Error(), "must be a table") && !repeated("a") && !repeated("b") && !repeated("c") && !repeated("1") {
				t.Fatal(err)
			}
			return
		}
		if d = parse(t, format, string(d.Bytes())); !Equal(d.Get(key), value) {
			t.Fatalf("not set in %q", d.Bytes())
		}
		if original.Get(key) == nil && (d.Delete(key) != nil || !Equal(d.Get(nil), original.Get(nil))) {
			t.Fatalf("deleting left %q", d.Bytes())
		}
	})
}
