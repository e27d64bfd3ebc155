package spec

import (
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

func TestPrintable(t *testing.T) {
	const half = (maxMessage - len(" [...] ")) / 2
	full := strings.Repeat("x", maxMessage)
	for message, want := range map[string]string{
		`plain "é" 漢 \n`:                   `plain "é" 漢 \n`,
		"a\x1b[2J\r\n\x7f\u009b\u202e\xff": `a\x1b[2J\r\n\x7f\u009b\u202e\xff`,
		full:                               full,
		"what" + full + "fix":              "what" + full[:half-4] + " [...] " + full[:half-3] + "fix",
		strings.Repeat("\x00", 1000):       strings.Repeat(`\x00`, half/4) + " [...] " + strings.Repeat(`\x00`, half/4),
	} {
		if got := Printable(message); got != want {
			t.Errorf("%.40q: got %s, want %s", message, got, want)
		}
	}
}

func FuzzPrintable(f *testing.F) {
	f.Add("漢\U000e0001\xe6\n", uint16(900))
	f.Fuzz(func(t *testing.T, piece string, n uint16) {
		got := Printable(strings.Repeat(piece, int(n%4096)))
		if len(got) > maxMessage || !utf8.ValidString(got) || Printable(got) != got ||
			strings.ContainsFunc(got, func(r rune) bool { return !unicode.IsPrint(r) }) {
			t.Errorf("got %q", got)
		}
	})
}
