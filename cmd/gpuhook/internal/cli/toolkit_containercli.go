package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gpuhook/gpuhook/cmd/gpuhook/internal/compat"
	"github.com/gpuhook/gpuhook/cmd/internal/logging"
	"github.com/gpuhook/gpuhook/hook"
	"github.com/gpuhook/gpuhook/spec"
)

const containerCLIName = "nvidia-container-cli"

// containerCLI holds the flags that come before nvidia-container-cli's command.
type containerCLI struct {
	debug, root, ldcache, user string
	loadModules, keepChannels  bool
}

func containerCLICommand() *cobra.Command {
	var c containerCLI
	root := &cobra.Command{
		Use:     containerCLIName,
		Short:   "gpuhook, under the name that ctr and nerdctl call for --gpus",
		Example: "  nvidia-container-cli info",
		// The same letters mean one thing before the command and another after it.
		TraverseChildren: true,
	}
	flags := root.Flags()
	flags.BoolP("version", "V", false, "print the version")
	flags.StringVarP(&c.debug, "debug", "d", "", "log every step, and also to `FILE`")
	flags.BoolVarP(&c.loadModules, "load-kmods", "k", false, "load missing kernel modules and create missing nodes")
	flags.StringVarP(&c.root, "root", "r", "", "the `FOLDER` that the driver is installed under")
	flags.StringVarP(&c.ldcache, "ldcache", "l", "/etc/ld.so.cache", "the host's loader cache; no other `FILE` is supported")
	flags.BoolVar(&c.keepChannels, "no-create-imex-channels", false, "give only IMEX channels whose nodes exist")
	flags.BoolP("no-pivot", "n", false, "no effect: nothing runs inside the container")
	flags.StringVarP(&c.user, "user", "u", "", "not supported")
	flags.Lookup("user").NoOptDefVal = "the caller"
	root.AddCommand(c.configureCommand(), c.infoCommand(), c.listCommand())
	return root
}

// withHost returns a RunE that loads the settings, applies the flags before the command to them, and calls run.
func (c *containerCLI) withHost(run func(*cobra.Command, *hook.Host, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) (err error) {
		if c.ldcache != "/etc/ld.so.cache" {
			return unsupported("--ldcache="+c.ldcache, "name the driver's folders in [driver] library-dirs")
		}
		if c.user != "" {
			return unsupported("--user", "NVML is asked by the user who runs this")
		}
		host := hook.Load(hook.Options{Stage: spec.Prestart})
		s := &host.Settings
		s.Driver.LoadModules = s.Driver.LoadModules && c.loadModules
		s.Driver.CreateIMEXChannels = s.Driver.CreateIMEXChannels && !c.keepChannels
		if c.root != "" {
			s.Driver.Root, err = filepath.Abs(c.root)
		}
		if c.debug != "" && err == nil {
			s.Log.Level = "debug"
			s.Log.File, err = filepath.Abs(c.debug)
		}
		if err != nil {
			return err
		}
		return run(cmd, host, args)
	}
}

func deviceFlags(flags *pflag.FlagSet, r *compat.Request) {
	flags.StringSliceVarP(&r.Devices, "device", "d", nil, "GPUs or MIG devices, by `ID`, or all")
	flags.StringSliceVar(&r.MIGConfig, "mig-config", nil, "allow MIG management; the only `VALUE` is all")
	flags.StringSliceVar(&r.MIGMonitor, "mig-monitor", nil, "allow MIG monitoring; the only `VALUE` is all")
	flags.StringSliceVar(&r.IMEXChannels, "imex-channel", nil, "IMEX channels, by `NUMBER`")
}

func (c *containerCLI) configureCommand() *cobra.Command {
	var (
		r                     compat.Request
		pid                   int
		noCgroups, noCompat   bool
		compatMode, wantedFor = "", map[string]*bool{}
	)
	cmd := &cobra.Command{
		Use:     "configure [flags] ROOTFS",
		Short:   "Give GPUs to an OCI container that is being created",
		Example: "  nvidia-container-cli --load-kmods configure --device=0 --compute --utility --pid=PID ROOTFS",
		Args:    cobra.ExactArgs(1),
		RunE: c.withHost(func(_ *cobra.Command, host *hook.Host, args []string) error {
			if !slices.Contains([]string{"ldconfig", "hook", "disabled"}, compatMode) {
				return unsupported("--cuda-compat-mode="+compatMode, "use ldconfig or disabled")
			}
			for _, name := range spec.Capabilities() {
				if *wantedFor[name] {
					r.Capabilities = append(r.Capabilities, name)
				}
			}
			s := &host.Settings
			s.Devices.EditCgroup = s.Devices.EditCgroup && !noCgroups
			s.Driver.ForwardCompat = s.Driver.ForwardCompat && !noCompat && compatMode != "disabled"
			plan, err := compat.Configure(host, r, args[0], pid)
			if logging.HookOutcome(host, "", plan, err) != 0 {
				return errReported
			}
			return nil
		}),
	}
	flags := cmd.Flags()
	deviceFlags(flags, &r)
	letters := map[string]string{"compute": "c", "display": "D", "graphics": "g", "ngx": "n", "utility": "u", "video": "v"}
	for _, name := range spec.Capabilities() {
		wantedFor[name] = flags.BoolP(name, letters[name], false, "give the capability "+name)
	}
	flags.IntVarP(&pid, "pid", "p", os.Getppid(), "the container's first process")
	flags.Lookup("pid").DefValue = "the caller"
	flags.StringArrayVarP(&r.Requirements, "require", "r", nil, "a `CONDITION`, as in NVIDIA_REQUIRE_CUDA")
	flags.BoolVar(&noCgroups, "no-cgroups", false, "leave the device cgroup as it is")
	flags.BoolVar(&noCompat, "no-cntlibs", false, "never use the image's compat libraries")
	flags.StringVar(&compatMode, "cuda-compat-mode", "ldconfig", "`MODE` disabled is like --no-cntlibs")
	flags.StringP("ldconfig", "l", "", "no effect: the loader cache is updated without a `PROGRAM`")
	return cmd
}

func (c *containerCLI) infoCommand() *cobra.Command {
	var asCSV bool
	cmd := &cobra.Command{
		Use:     "info",
		Short:   "Describe the driver and the GPUs",
		Example: "  nvidia-container-cli info --csv",
		Args:    cobra.NoArgs,
		RunE: c.withHost(func(cmd *cobra.Command, host *hook.Host, _ []string) error {
			inventory, err := host.Inventory()
			if err != nil {
				return err
			}
			omitted, err := compat.WriteInfo(cmd.OutOrStdout(), inventory, asCSV)
			printWarnings(cmd, omitted...)
			return err
		}),
	}
	cmd.Flags().BoolVar(&asCSV, "csv", false, "print comma-separated values")
	return cmd
}

func (c *containerCLI) listCommand() *cobra.Command {
	var (
		r                                          compat.Request
		libraries, programs, ipcs, firmware, all32 bool
	)
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List the host's nodes and files that a container can get",
		Example: "  nvidia-container-cli list --libraries --binaries",
		Args:    cobra.NoArgs,
		RunE: c.withHost(func(cmd *cobra.Command, host *hook.Host, _ []string) error {
			if cmd.Flags().NFlag() == 0 {
				r.Devices, libraries, programs, ipcs, firmware, all32 = []string{"all"}, true, true, true, true, true
			}
			policy := &host.Settings.Request
			policy.Environment, policy.Optional = spec.TrustAlways, false
			r.Capabilities = slices.DeleteFunc(slices.Clone(policy.AllowedCapabilities), func(name string) bool { return name == "compat32" && !all32 })
			plan, err := compat.Plan(host, r)
			if err != nil {
				return err
			}
			if len(r.Devices)+len(r.MIGConfig)+len(r.MIGMonitor)+len(r.IMEXChannels) > 0 {
				for _, n := range plan.Nodes {
					// A dry run also counts on the nodes that a start would make.
					if _, err := os.Stat(n.HostPath); err == nil {
						fmt.Fprintln(cmd.OutOrStdout(), n.HostPath)
					}
				}
			}
			listed := map[string]bool{"library": libraries, "program": programs, "socket": ipcs, "folder": ipcs}
			for _, f := range plan.Files {
				if listed[f.Kind] && f.Source != "" || firmware && strings.Contains(f.Source, "/firmware/") {
					fmt.Fprintln(cmd.OutOrStdout(), f.Source)
				}
			}
			return nil
		}),
	}
	flags := cmd.Flags()
	deviceFlags(flags, &r)
	flags.BoolVarP(&libraries, "libraries", "l", false, "list libraries")
	flags.BoolVarP(&programs, "binaries", "b", false, "list programs")
	flags.BoolVarP(&ipcs, "ipcs", "i", false, "list sockets")
	flags.BoolVarP(&firmware, "firmwares", "f", false, "list firmware")
	flags.BoolVar(&all32, "compat32", false, "include 32-bit libraries")
	return cmd
}
