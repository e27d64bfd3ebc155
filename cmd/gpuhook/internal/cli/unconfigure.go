package cli

import (
	"github.com/spf13/cobra"

	"github.com/gpuhook/gpuhook/cmd/gpuhook/internal/engines"
)

func unconfigureCommand() *cobra.Command {
	var removal engines.Removal
	var all bool
	cmd := &cobra.Command{
		Use:   "unconfigure docker|containerd|podman|crio|--all",
		Short: "Undo what configure did",
		Long: `Remove gpuhook from an engine's settings, and bring back the earlier default
runtime. A file that is otherwise unchanged comes back byte for byte; in any
other, your own edits stay. No engine is restarted.

Containers that were created with the runtime cannot start without it.`,
		Example: `  sudo gpuhook unconfigure docker
  sudo gpuhook unconfigure --all --dry-run
  sudo gpuhook unconfigure --all --name nvidia`,
		ValidArgs: engineNames(),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if all && (len(args) > 0 || removal.Config != "") {
				return usageErrorf("--all takes neither an engine nor --config")
			}
			if !all {
				if removal.Engine, err = engineArgument(args); err != nil {
					return err
				}
			}
			return editEngines(cmd, removal.DryRun, func(h engines.Host) (engines.Report, error) { return h.Unconfigure(removal) })
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&all, "all", false, "undo every engine and file; print nothing if there is none")
	flags.StringVar(&removal.Config, "config", "", "the `FILE` that was given to configure")
	flags.StringVar(&removal.Name, "name", "", "undo only the runtime with this `NAME`, such as nvidia")
	flags.BoolVar(&removal.DryRun, "dry-run", false, "print the changes as a diff, and write nothing")
	return cmd
}

// retireCommand is for the script that removes the compat package. It is not a public command.
func retireCommand() *cobra.Command {
	return &cobra.Command{
		Use: "retire-toolkit-names", Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return editEngines(cmd, false, engines.Host.RetireToolkitNames)
		},
	}
}
