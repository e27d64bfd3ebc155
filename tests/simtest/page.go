package simtest

import (
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/gpuhook/gpuhook/tests/simhost"
)

// CheckPage checks that text for people fits 100 columns and holds nothing that a terminal would act on.
func CheckPage(t testing.TB, text string) {
	t.Helper()
	for line := range strings.SplitSeq(text, "\n") {
		if utf8.RuneCountInString(line) > 100 || !utf8.ValidString(line) || strings.ContainsFunc(line, func(r rune) bool { return !unicode.IsPrint(r) }) {
			t.Errorf("too long, or with a control character: %q", line)
		}
	}
}

// CheckColour checks that a shell command prints colour on a terminal, and otherwise the same text without.
func (h *Host) CheckColour(command string) {
	h.t.Helper()
	onTerminal := func(env ...string) string {
		r := h.Run(simhost.Cmd{Args: []string{"script", "-qc", command, "/dev/null"}, Env: env})
		return strings.ReplaceAll(r.Stdout, "\r\n", "\n")
	}
	piped := h.Run(simhost.Cmd{Args: []string{"sh", "-c", command}, Env: []string{"TERM=xterm"}}).Stdout
	CheckPage(h.t, piped)
	coloured := onTerminal("TERM=xterm", "NO_COLOR=")
	plain := strings.NewReplacer("\x1b[0m", "", "\x1b[1m", "", "\x1b[1;31m", "", "\x1b[1;33m", "", "\x1b[32m", "", "\x1b[36m", "").Replace(coloured)
	if !strings.Contains(coloured, "\x1b[1;31merror\x1b[0m") || plain != piped {
		h.t.Errorf("on a terminal:\n%q\nin a pipe:\n%q", coloured, piped)
	}
	for _, env := range [][]string{{"TERM=xterm", "NO_COLOR=1"}, {"TERM=dumb"}} {
		if got := onTerminal(env...); got != piped {
			h.t.Errorf("on a terminal with %v:\n%q\nin a pipe:\n%q", env, got, piped)
		}
	}
}
