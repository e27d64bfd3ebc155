// Package escape makes text from an image safe to show in a terminal or a log.
package escape

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Text spells out whatever a terminal would act on or not show: control
// characters, changes of direction, and bytes that are not UTF-8.
func Text(text string) string {
	var out strings.Builder
	for text != "" {
		_, size := utf8.DecodeRuneInString(text)
		out.WriteString(Character(text[:size]))
		text = text[size:]
	}
	return out.String()
}

// Character is Text for one character, or for one byte that is not UTF-8.
func Character(character string) string {
	if r, _ := utf8.DecodeRuneInString(character); unicode.IsPrint(r) && utf8.ValidString(character) {
		return character
	}
	quoted := strconv.Quote(character)
	return quoted[1 : len(quoted)-1]
}
