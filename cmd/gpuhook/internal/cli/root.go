// Package cli is the gpuhook command line, one file per command. It owns
// flags, help texts and exit statuses. Only the packages that it calls change the host.
//
// A command does its work in RunE and returns its error, which Run prints
// once. It writes through cmd.OutOrStdout and cmd.ErrOrStderr.
package cli

import (
	"io"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/gpuhook/gpuhook/cmd/internal/cdihook"
	"github.com/gpuhook/gpuhook/cmd/internal/version"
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
