package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gpuhook/gpuhook/cmd/gpuhook/internal/engines"
)

func ctkCommand() *cobra.Command {
	root := &cobra.Command{
		Use:     "nvidia-ctk",
		Short:   "gpuhook, under the name that set-up scripts call",
		Example: "  sudo nvidia-ctk runtime configure --runtime=docker",
	}
	root.PersistentFlags().BoolP("debug", "d", false, "no effect")
	root.PersistentFlags().Bool("quiet", false, "no effect")
	runtime := &cobra.Command{Use: "runtime", Short: "Set up a container engine", Example: root.Example}
	runtime.AddCommand(ctkConfigureCommand())
	cdi := &cobra.Command{Use: "cdi", Short: "Write and list CDI specs", Example: "  nvidia-ctk cdi list"}
	cdi.AddCommand(ctkGenerateCommand(), cdiListCommand(),
		unsupportedCommand("transform", "gpuhook's spec names no file of the driver, so set [driver] root instead"))
	root.AddCommand(runtime, cdi,
		// Run serves it before any flag is parsed; this is its line in the help.
		&cobra.Command{Use: "hook", Short: "Do the work of a hook in a CDI spec; see nvidia-cdi-hook --help", Example: "  nvidia-ctk hook --help"},
		unsupportedCommand("config", "write the setting to /etc/gpuhook/config.toml"),
		unsupportedCommand("system", "gpuhook loads modules and makes nodes and /dev/char links when a container starts"),
		unsupportedCommand("info", `run "gpuhook list"`),
	)
	return root
}

// onlyValues adds a flag that gpuhook accepts where it asks for what gpuhook
// does anyway, and returns the check.
func onlyValues(cmd *cobra.Command, name, instead string, values ...string) func() error {
	given := cmd.Flags().StringSlice(name, nil, "only "+strings.Join(values, " or ")+" is supported")
	return func() error {
		for _, value := range *given {
			if !slices.Contains(values, value) {
				return unsupported(fmt.Sprintf("--%s=%s", name, value), instead)
			}
		}
		return nil
	}
}

func aliases(cmd *cobra.Command, names map[string]string) {
	cmd.Flags().SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(cmp.Or(names[name], name))
	})
}

func ctkConfigureCommand() *cobra.Command {
	// The toolkit adds no hook here, which would give GPUs to CUDA images under every runtime.
	req := engines.Request{NoHook: true, ToolkitProgram: true}
	var engine string
	cmd := &cobra.Command{
		Use:     "configure",
		Short:   `Add the runtime "nvidia" to an engine's settings`,
		Example: "  sudo nvidia-ctk runtime configure --runtime=containerd --set-as-default",
		Args:    cobra.NoArgs,
	}
	checkMode := onlyValues(cmd, "config-mode", `for a hooks.d entry, run "gpuhook configure podman"`, "config-file", "config")
	checkSource := onlyValues(cmd, "config-source", "the engine's file is read", "file")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := cmp.Or(checkMode(), checkSource()); err != nil {
			return err
		}
		return configure(cmd, []string{engine}, req)
	}
	aliases(cmd, map[string]string{
		"nvidia-runtime-path": "runtime-path", "nvidia-set-as-default": "set-as-default", "cdi.enable": "cdi.enabled", "enable-cdi": "cdi.enabled",
	})
	flags := cmd.Flags()
	flags.StringVar(&engine, "runtime", "docker", "the `ENGINE`: docker, containerd or crio")
	flags.StringVar(&req.Config, "config", "", "the engine's `FILE` to edit, instead of the usual one")
	flags.StringVar(&req.DropIn, "drop-in-config", "", "a separate `FILE` to hold the runtime")
	flags.StringVar(&req.Name, "nvidia-runtime-name", "nvidia", "the runtime's `NAME`")
	flags.StringVar(&req.Program, "runtime-path", "", "the runtime's `PROGRAM`, instead of nvidia-container-runtime")
	flags.BoolVar(&req.SetAsDefault, "set-as-default", false, "also make it the engine's default runtime")
	flags.BoolVar(&req.EnableCDI, "cdi.enabled", false, "also turn on the engine's CDI support")
	flags.BoolVar(&req.DryRun, "dry-run", false, "print the changes as a diff, and write nothing")
	return cmd
}

func ctkGenerateCommand() *cobra.Command {
	cmd := cdiGenerateCommand()
	cmd.Example = "  sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml"
	aliases(cmd, map[string]string{"discovery-mode": "mode", "cdi-vendor": "vendor", "cdi-class": "class"})
	const atStart = "the driver is found when a container starts, so set this under [driver] in /etc/gpuhook/config.toml"
	checks := []func() error{
		onlyValues(cmd, "mode", "leave it out: the kind of host is detected", "auto", "nvml", "wsl", "csv"),
		onlyValues(cmd, "device-name-strategy", "every device is named by index and by UUID", "index", "uuid"),
		onlyValues(cmd, "vendor", "the kind is always nvidia.com/gpu", "nvidia.com"),
		onlyValues(cmd, "class", "the kind is always nvidia.com/gpu", "gpu"),
		onlyValues(cmd, "driver-root", atStart, "/"),
		onlyValues(cmd, "dev-root", atStart, "/"),
	}
	generate := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		for _, check := range checks {
			if err := check(); err != nil {
				return err
			}
		}
		return generate(cmd, args)
	}
	return cmd
}
