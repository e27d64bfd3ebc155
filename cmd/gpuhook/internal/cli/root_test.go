package cli

import (
	"errors"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func TestExitStatusAndMessage(t *testing.T) {
	for _, tc := range []struct {
		args   string
		result error
		status int
		stderr string
	}{
		{"group work", nil, 0, ""},
		{"group work", errors.New("open x: denied"), 1, "tool: open x: denied\n"},
		{"group work", errReported, 1, ""},
		{"group work", usageErrorf("need %d", 2), 2, "tool: need 2\nRun 'tool group work --help' for usage.\n"},
		{"group work --no", nil, 2, "tool: unknown flag: --no\nRun 'tool group work --help' for usage.\n"},
		{"group wort", nil, 2, "tool: unknown command \"wort\": did you mean work?\nRun 'tool group --help' for usage.\n"},
		{"nothing", nil, 2, "tool: unknown command \"nothing\"\nRun 'tool --help' for usage.\n"},
	} {
		root, group := &cobra.Command{Use: "tool"}, &cobra.Command{Use: "group"}
		root.AddCommand(group)
		group.AddCommand(&cobra.Command{Use: "work", RunE: func(*cobra.Command, []string) error { return tc.result }})
		var stdout, stderr strings.Builder
		if status := execute(root, strings.Fields(tc.args), &stdout, &stderr); status != tc.status || stderr.String() != tc.stderr {
			t.Errorf("%s: got %d, %q; want %d, %q", tc.args, status, stderr.String(), tc.status, tc.stderr)
		}
	}
}

func TestEveryCommandHasHelpWithExamples(t *testing.T) {
	walk(Tree(), func(cmd *cobra.Command) {
		if !cmd.Hidden && (cmd.Short == "" || cmd.Example == "") {
			t.Errorf("%s needs both Short and Example", cmd.CommandPath())
		}
	})
}
