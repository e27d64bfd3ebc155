package spec

import (
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/gpuhook/gpuhook/internal/escape"
)

// maxMessage leaves room for a prefix within the 4 KiB that a pipe takes in one
// piece. While an engine creates a container, nothing reads the pipe behind the
// runtime's standard error, so a message that fills it hangs the engine.
const maxMessage = 3 << 10

// Printable returns a message as one line of at most 3 KiB, whatever an image
// has put into it. Characters that could forge a log line or drive a terminal
// are escaped. A longer message loses its middle, since the start says what
// failed and the end what to do. A second call changes nothing.
func Printable(message string) string {
	const gap = " [...] "
	if whole, rest := escapeStart(message, maxMessage); rest == "" {
		return whole
	}
	half := (maxMessage - len(gap)) / 2
	start, rest := escapeStart(message, half)
	return start + gap + escapeEnd(rest, half)
}

// escapeStart escapes as many of the first characters as fit in room bytes.
func escapeStart(text string, room int) (escaped, rest string) {
	var out strings.Builder
	for text != "" {
		_, size := utf8.DecodeRuneInString(text)
		piece := escape.Character(text[:size])
		if out.Len()+len(piece) > room {
			break
		}
		out.WriteString(piece)
		text = text[size:]
	}
	return out.String(), text
}

// escapeEnd escapes as many of the last characters as fit in room bytes.
func escapeEnd(text string, room int) string {
	var pieces []string
	for text != "" {
		_, size := utf8.DecodeLastRuneInString(text)
		piece := escape.Character(text[len(text)-size:])
		if room -= len(piece); room < 0 {
			break
		}
		pieces, text = append(pieces, piece), text[:len(text)-size]
	}
	slices.Reverse(pieces)
	return strings.Join(pieces, "")
}
