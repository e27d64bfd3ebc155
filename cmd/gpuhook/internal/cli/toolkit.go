package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gpuhook/gpuhook/cmd/internal/version"
)

// commandNamed returns the command tree for the name that the program was run
// by. The compat package links the names of NVIDIA's toolkit to it.
func commandNamed(name string) *cobra.Command {
	var root *cobra.Command
	switch name {
	case containerCLIName:
		root = containerCLICommand()
	case "nvidia-ctk":
		root = ctkCommand()
	default:
		return Tree()
	}
	// Not a version template: text/template makes the linker keep every method of every library.
	if root.Flags().Lookup("version") == nil {
		root.Flags().BoolP("version", "v", false, "print the version")
	}
	root.Args = noSubcommand
	root.RunE = func(cmd *cobra.Command, _ []string) error {
		if !cmd.Flags().Changed("version") {
			return cmd.Help()
		}
		_, err := fmt.Fprint(cmd.OutOrStdout(), version.Provides(name))
		return err
	}
	root.CompletionOptions.DisableDefaultCmd = true
	root.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok && unknown.GetSpecifiedShortnames() == "" {
			return unsupported("--"+unknown.GetSpecifiedName(), "")
		}
		return err
	})
	return root
}

// unsupported is the error for something of the toolkit's that gpuhook does not do.
func unsupported(what, instead string) error {
	if instead != "" {
		instead = "; " + instead
	}
	return fmt.Errorf("%s is not supported by gpuhook, which provides this command%s", what, instead)
}

func unsupportedCommand(name, instead string) *cobra.Command {
	return &cobra.Command{
		Use: name, Hidden: true, DisableFlagParsing: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return unsupported(fmt.Sprintf("%q", cmd.CommandPath()), instead)
		},
	}
}
