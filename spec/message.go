package spec

import (
	"fmt"
	"iter"
	"slices"
	"strings"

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
// It is exported for gpuhook's own commands.
func Printable(message string) string {
	const gap = " [...] "
	// Escaping shortens nothing, so no more than this can be shown of either end.
	n := min(len(message), maxMessage+1)
	if whole := escape.Text(message[:n]); len(whole) <= maxMessage {
		return whole
	}
	half := (maxMessage - len(gap)) / 2
	start := fitting(slices.All(strings.Split(message[:n], "")), half)
	end := fitting(slices.Backward(strings.Split(message[len(message)-n:], "")), half)
	return escape.Text(message[:start]) + gap + escape.Text(message[len(message)-end:])
}

// fitting returns the length of as many characters as fit in room bytes once they are escaped.
func fitting(characters iter.Seq2[int, string], room int) (length int) {
	for _, character := range characters {
		if room -= len(escape.Text(character)); room < 0 {
			break
		}
		length += len(character)
	}
	return length
}

// brief quotes an untrusted value for a message, cut to a readable length.
func brief(value string) string {
	const most = 120
	if len(value) > most {
		return fmt.Sprintf("%q...", value[:most])
	}
	return fmt.Sprintf("%q", value)
}
