// Package escape makes text from an image safe to show in a terminal or a log.
// It touches no file.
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
	for character := range strings.SplitSeq(text, "") {
		if r, _ := utf8.DecodeRuneInString(character); !unicode.IsPrint(r) || !utf8.ValidString(character) {
			quoted := strconv.Quote(character)
			character = quoted[1 : len(quoted)-1]
		}
		out.WriteString(character)
	}
	return out.String()
}
