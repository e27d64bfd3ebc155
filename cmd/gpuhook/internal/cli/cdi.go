package cli

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gpuhook/gpuhook/cmd/gpuhook/internal/cdi"
	"github.com/gpuhook/gpuhook/hook"
)

func cdiCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cdi",
		Short: "Write and list CDI specs",
		Long: `With a CDI spec, an engine gives GPUs to containers that ask for the device
nvidia.com/gpu=NAME. gpuhook's spec names no file of the driver, so it outlives
a driver upgrade.`,
		Example: `  sudo gpuhook cdi refresh
  podman run --device nvidia.com/gpu=all IMAGE nvidia-smi`,
	}
	cmd.AddCommand(cdiGenerateCommand(), cdiListCommand(), cdiRefreshCommand())
	return cmd
}

func cdiGenerateCommand() *cobra.Command {
	var output, format string
	cmd := &cobra.Command{
		Use:   "generate",
		Short: "Write a CDI spec for the host's GPUs",
		Long: `Write a CDI spec of the kind nvidia.com/gpu. It has each GPU and MIG device by
index and by UUID, and the device "all". A GPU that has failed is left out.`,
		Example: `  gpuhook cdi generate --format json
  sudo gpuhook cdi generate --output /etc/cdi/gpuhook.yaml`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return generateCDI(cmd, output, format) },
	}
	cmd.Flags().StringVarP(&output, "output", "o", "", "the `FILE` to write, instead of standard output")
	cmd.Flags().StringVar(&format, "format", "", "`json` or yaml; by default what the file's name ends in, or else yaml")
	return cmd
}

func generateCDI(cmd *cobra.Command, output, format string) error {
	named := strings.TrimPrefix(filepath.Ext(output), ".")
	if named != "json" && named != "yaml" {
		named = ""
	}
	switch format = cmp.Or(strings.ToLower(format), named, "yaml"); {
	case format != "json" && format != "yaml":
		return usageErrorf("unknown format %q: use json or yaml", format)
	case named != "" && format != named:
		return usageErrorf("--format %s does not fit the name %s", format, output)
	}
	devices, err := hook.Load(hook.Options{}).CDI(false)
	if err != nil {
		return err
	}
	printWarnings(cmd, devices.Omitted...)
	data, err := cdi.Encode(devices, format)
	if err != nil {
		return err
	}
	if output == "" || output == "-" {
		_, err := cmd.OutOrStdout().Write(data)
		return err
	}
	if err := cdi.Write(output, data); err != nil {
		return err
	}
	if named == "" {
		printWarnings(cmd, fmt.Sprintf("engines read only specs whose names end in .json or .yaml, and so not %s", output))
	}
	if others := cdi.Others(output); len(others) > 0 && (slices.Contains(cdi.Dirs(), filepath.Dir(output)) || filepath.Dir(output) == "/run/cdi") {
		printWarnings(cmd, fmt.Sprintf("%s also defines %s; keep only one of the two", others[0], cdi.Kind))
	}
	return nil
}

func cdiListCommand() *cobra.Command {
	var dirs []string
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List the CDI devices that engines can use",
		Long: `List the devices in the host's CDI specs, whoever wrote them. A spec that is
broken, stale or in conflict with another gets a warning.`,
		Example: `  gpuhook cdi list`,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			names, problems := cdi.Devices(dirs)
			for _, name := range names {
				fmt.Fprintln(cmd.OutOrStdout(), name)
			}
			printWarnings(cmd, problems...)
			for _, s := range cdi.Inspect(hook.Load(hook.Options{}), dirs) {
				if s.Stale != "" {
					printWarnings(cmd, fmt.Sprintf("%s is stale: %s", s.File, s.Stale))
				}
				// Within one directory, the engines' own complaint has been printed.
				for _, other := range s.Conflicts {
					if slices.Index(dirs, filepath.Dir(other)) > slices.Index(dirs, filepath.Dir(s.File)) {
						printWarnings(cmd, fmt.Sprintf("%s hides devices of %s; keep only one of the two", other, s.File))
					}
				}
			}
			if len(names) == 0 {
				printWarnings(cmd, fmt.Sprintf(`no CDI device in %s; run "sudo gpuhook cdi refresh"`, strings.Join(dirs, " or ")))
			}
			return nil
		},
	}
	cmd.Flags().StringSliceVar(&dirs, "spec-dir", cdi.Dirs(), "a `FOLDER` of specs; may be repeated")
	return cmd
}

func cdiRefreshCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "refresh",
		Short: "Keep " + cdi.RefreshedFile + " up to date",
		Long: `Write ` + cdi.RefreshedFile + `. If another spec defines nvidia.com/gpu, or the
host has no driver or no GPU, remove that file instead, and succeed. Once
enabled, gpuhook-cdi-refresh.service runs this at boot. Run it again after
changing MIG devices.`,
		Example: `  sudo gpuhook cdi refresh`,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			result, omitted, err := cdi.Refresh(hook.Load(hook.Options{}))
			if err != nil {
				return err
			}
			printWarnings(cmd, omitted...)
			fmt.Fprintln(cmd.OutOrStdout(), result)
			return nil
		},
	}
}
