package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/gpuhook/gpuhook/cmd/gpuhook/internal/engines"
	"github.com/gpuhook/gpuhook/hook"
)

func configureCommand() *cobra.Command {
	var req engines.Request
	cmd := &cobra.Command{
		Use:   "configure docker|containerd|podman|crio",
		Short: "Register gpuhook with a container engine",
		Long: `Add the runtime "gpuhook" to an engine's settings. For Podman and CRI-O, also
activate the hook, which serves containers under any runtime.

Everything else in the file stays as it is, and the original is backed up. A
second run changes nothing. No engine is restarted. For a plain user, the files
are those of the rootless engine.`,
		Example: `  sudo gpuhook configure docker
  sudo gpuhook configure containerd --set-as-default
  gpuhook configure docker --config /etc/docker/daemon.json --dry-run
  gpuhook configure podman`,
		ValidArgs: engineNames(),
		RunE:      func(cmd *cobra.Command, args []string) error { return configure(cmd, args, req) },
	}
	flags := cmd.Flags()
	flags.StringVar(&req.Config, "config", "", "the engine's `FILE` to edit, instead of the usual one")
	flags.BoolVar(&req.SetAsDefault, "set-as-default", false, "also make gpuhook the engine's default runtime")
	flags.BoolVar(&req.DryRun, "dry-run", false, "print the changes as a diff, and write nothing")
	return cmd
}

func configure(cmd *cobra.Command, args []string, req engines.Request) (err error) {
	if req.Engine, err = engineArgument(args); err != nil {
		return err
	}
	if err := editEngines(cmd, req.DryRun, func(h engines.Host) (engines.Report, error) { return h.Configure(req) }); err != nil {
		return err
	}
	// Tell the administrator now what containers would only meet later.
	host := hook.Load(hook.Options{})
	printWarnings(cmd, host.Settings.Notes...)
	if host.SettingsError != nil {
		printWarnings(cmd, fmt.Sprintf("GPU requests will be refused: %v", host.SettingsError))
	}
	return nil
}

func engineNames() []string {
	var names []string
	for _, engine := range engines.All() {
		names = append(names, string(engine))
	}
	return names
}

func engineArgument(args []string) (engines.Engine, error) {
	if len(args) != 1 {
		return "", usageErrorf("name one engine: docker, containerd, podman or crio")
	}
	engine, err := engines.Parse(args[0])
	if err != nil {
		return "", usageError{err}
	}
	return engine, nil
}

// editEngines runs an edit of the engines' files and prints its report. A dry
// run's standard output is the diff alone.
func editEngines(cmd *cobra.Command, dryRun bool, edit func(engines.Host) (engines.Report, error)) error {
	host, err := engines.LocalHost()
	if err != nil {
		return err
	}
	report, err := edit(host)
	if dryRun {
		fmt.Fprint(cmd.OutOrStdout(), report.Diff())
	} else {
		fmt.Fprint(cmd.OutOrStdout(), report.Summary())
	}
	printWarnings(cmd, report.Warnings...)
	return err
}

func printWarnings(cmd *cobra.Command, warnings ...string) {
	for _, warning := range warnings {
		fmt.Fprintf(cmd.ErrOrStderr(), "%s: warning: %s\n", cmd.Root().Name(), warning)
	}
}
