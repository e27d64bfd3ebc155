package cli

import (
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/containerd/nri/pkg/api"
	"github.com/spf13/cobra"

	"github.com/gpuhook/gpuhook/cmd/gpuhook/internal/nri"
)

const nriAddress = "127.0.0.1:9479"

func nriCommand() *cobra.Command {
	var options nri.Options
	cmd := &cobra.Command{
		Use:   "nri",
		Short: "Give Kubernetes pods their GPUs, as a plugin of containerd",
		Long: `Run as a plugin of containerd's Node Resource Interface, which makes the shim's
edits to every container that asks for GPUs, headers or caches. The node then
needs no runtime handler. It runs until it is stopped, reconnects when containerd
restarts, prunes the shared caches, and serves /healthz and /metrics.`,
		Example: `  sudo gpuhook nri
  gpuhook nri --root=/proc/1/root --program-dir=/opt/gpuhook/bin   # in a pod`,
		Args: noSubcommand,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, syscall.SIGINT)
			defer stop()
			return nri.Serve(ctx, options)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&options.Socket, "socket", api.DefaultSocketPath, "containerd's NRI socket, on the node")
	flags.StringVar(&options.Listen, "listen", nriAddress, "address of /healthz and /metrics; empty for none")
	flags.StringVar(&options.Root, "root", "", "where a pod sees the node's root folder")
	flags.StringVar(&options.ProgramDir, "program-dir", "", "the node's folder with gpuhook-prestart (default: this program's)")
	flags.DurationVar(&options.PruneEvery, "prune-every", time.Hour, "how often to prune shared caches to [cache] max-size; 0 for never")
	cmd.AddCommand(nriInstallCommand(), nriHealthCommand())
	return cmd
}

func nriInstallCommand() *cobra.Command {
	in := nri.Installation{SettingsTarget: "/etc/gpuhook/config.toml"}
	cmd := &cobra.Command{
		Use:   "install",
		Short: "Copy gpuhook's programs and settings onto a node",
		Long: `Copy the four programs from this one's folder, all in one step, and then the
settings to /etc/gpuhook/config.toml. Settings that were written on the node are
kept beside that file. NVTX headers in ../share/gpuhook are copied along with the
programs. The DaemonSet runs this before the plugin.`,
		Example: `  gpuhook nri install --settings=/settings/config.toml`,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			self, err := os.Executable()
			if err != nil {
				return fmt.Errorf("find the programs: %w", err)
			}
			in.From = filepath.Dir(self)
			return in.Run(cmd.OutOrStdout())
		},
	}
	cmd.Flags().StringVar(&in.Dir, "program-dir", "/opt/gpuhook/bin", "the folder to replace; it may hold nothing else")
	cmd.Flags().StringVar(&in.Settings, "settings", "", "the settings to install (default: leave the node's alone)")
	return cmd
}

func nriHealthCommand() *cobra.Command {
	var address string
	cmd := &cobra.Command{
		Use:   "health",
		Short: "Check that the plugin is connected to containerd",
		Long: `Exit with status 0 if the plugin is connected to containerd. This is the pod's
readiness probe, since a kubelet cannot reach a pod's loopback address.`,
		Example: `  gpuhook nri health`,
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return nri.CheckHealth(cmd.Context(), address) },
	}
	cmd.Flags().StringVar(&address, "address", nriAddress, "where the plugin listens")
	return cmd
}
