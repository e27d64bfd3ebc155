// Package cli is the gpuhook command line, one file per group of commands. It owns
// flags, help texts and exit statuses. Only the packages that it calls change the host.
//
// A command does its work in RunE and returns its error, which Run prints
// once. It writes through cmd.OutOrStdout and cmd.ErrOrStderr.
package cli

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gpuhook/gpuhook/cmd/internal/cdihook"
	"github.com/gpuhook/gpuhook/cmd/internal/logging"
	"github.com/gpuhook/gpuhook/cmd/internal/version"
	"github.com/gpuhook/gpuhook/spec"
)

// Run runs the command line in argv, which starts with the program's name,
// and returns the exit status: 0, 1 for a failure or 2 for bad usage.
func Run(argv []string, stdout, stderr io.Writer) int {
	if args, ok := cdihook.Arguments(argv); ok {
		return cdihook.Run(argv[0], args, stdout)
	}
	return execute(commandNamed(filepath.Base(argv[0])), argv[1:], stdout, stderr)
}

// Tree returns gpuhook's commands.
func Tree() *cobra.Command {
	root := &cobra.Command{
		Use:   "gpuhook",
		Short: "Set up and inspect a host for NVIDIA GPU containers",
		Long: `gpuhook gives OCI containers a working NVIDIA GPU environment. This command
registers it with container engines and shows what containers will get.`,
		Example: `  sudo gpuhook configure docker
  gpuhook help configure`,
		Version: version.Version,
	}
	root.AddCommand(
		// One command a line.
		listCommand(),
		explainCommand(),
		doctorCommand(),
		configureCommand(),
		unconfigureCommand(),
		retireCommand(),
		warnOfContainersCommand(),
		cacheCommand(),
		nriCommand(),
		cdiCommand(),
	)
	return root
}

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
