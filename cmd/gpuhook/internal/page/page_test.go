package page

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestJSONHoldsNoControlCharacter(t *testing.T) {
	const text = "\x1b\x7f\u009b\u202e\U000e0001<é>"
	var out strings.Builder
	var back string
	if err := JSON(&out, text); err != nil || json.Unmarshal([]byte(out.String()), &back) != nil || back != text {
		t.Fatalf("%q comes back as %q: %v", text, back, err)
	}
	if want := `"\u001b\u007f\u009b\u202e\udb40\udc01<é>"` + "\n"; out.String() != want {
		t.Errorf("got %s, want %s", &out, want)
	}
}

func TestTable(t *testing.T) {
	var out strings.Builder
	p := New(&out)
	long := "/" + strings.Repeat("d", 70)
	p.Table([]Row{
		{Level: Error, Cells: []string{"漢", strings.Repeat("word ", 19) + "end"}},
		{Cells: []string{long + long, "after"}},
		{Cells: []string{"abc", ""}},
		{Cells: []string{"fix", "do"}, Command: "rm " + long + " " + long + " && ls"},
	})
	want := "  漢   " + strings.Repeat("word ", 17) + "word\n       word end\n" +
		"  " + long + "/\n  " + long[1:] + "\n       after\n" +
		"  abc\n" +
		"  fix  do\n       $ rm " + long + " \\\n         " + long + " \\\n         && ls\n"
	if err := p.Flush(); err != nil || out.String() != want {
		t.Errorf("got %v and\n%s\nwant\n%s", err, &out, want)
	}
}

func TestWideTextFits(t *testing.T) {
	for _, line := range wrap(strings.Repeat("漢", 120), 99) {
		if n := len([]rune(line)); n > 49 {
			t.Errorf("%d wide characters on a line", n)
		}
	}
}
