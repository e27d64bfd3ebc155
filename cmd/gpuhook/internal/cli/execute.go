package cli

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gpuhook/gpuhook/cmd/internal/logging"
	"github.com/gpuhook/gpuhook/spec"
)

// usageError is a mistake in the command line that a command finds by itself.
type usageError struct{ error }

func usageErrorf(format string, args ...any) error {
	return usageError{fmt.Errorf(format, args...)}
}

// errReported makes a command exit with status 1 and no further message,
// because its output has already said what is wrong.
var errReported = errors.New("already reported")

// execute runs a command tree and turns its error into a message and a status.
func execute(root *cobra.Command, args []string, stdout, stderr io.Writer) int {
	root.SetArgs(append([]string{}, args...)) // given nil, cobra reads os.Args
	if root.Name() == containerCLIName {
		// A runtime runs it as a hook, so its messages must never wait for a reader.
		stderr = logging.Stderr{}
	}
	root.SetOut(stdout)
	root.SetErr(stderr)
	root.SilenceErrors, root.SilenceUsage = true, true
	root.InitDefaultCompletionCmd(args...)

	// cobra's own errors have no type. They all come before this runs, so no command may replace it.
	started := false
	root.PersistentPreRun = func(*cobra.Command, []string) { started = true }
	walk(root, func(cmd *cobra.Command) {
		if !cmd.Runnable() {
			// Left alone, a group answers a misspelt subcommand with success.
			cmd.Args, cmd.RunE = noSubcommand, showHelp
		}
	})

	cmd, err := root.ExecuteC()
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errReported):
		return 1
	}
	// An error that lists several failures keeps its lines.
	lines := strings.Split(root.Name()+": "+err.Error(), "\n")
	for i, line := range lines {
		lines[i] = spec.Printable(line)
	}
	fmt.Fprintln(stderr, strings.Join(lines, "\n"))
	if !started || errors.As(err, new(usageError)) {
		fmt.Fprintf(stderr, "Run '%s --help' for usage.\n", cmd.CommandPath())
		return 2
	}
	return 1
}

func walk(cmd *cobra.Command, visit func(*cobra.Command)) {
	visit(cmd)
	for _, sub := range cmd.Commands() {
		walk(sub, visit)
	}
}

func showHelp(cmd *cobra.Command, _ []string) error { return cmd.Help() }

func noSubcommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	cmd.SuggestionsMinimumDistance = 2
	if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
		return fmt.Errorf("unknown command %q: did you mean %s?", args[0], strings.Join(near, " or "))
	}
	return fmt.Errorf("unknown command %q", args[0])
}
