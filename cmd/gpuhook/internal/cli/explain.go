package cli

import (
	"errors"
	"io"
	"strings"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"

	"github.com/gpuhook/gpuhook/cmd/gpuhook/internal/explain"
	"github.com/gpuhook/gpuhook/cmd/gpuhook/internal/page"
	"github.com/gpuhook/gpuhook/spec"
)

type explainFlags struct {
	bundle, container, shmSize string
	via                        explain.EntryPoint
	pid                        int
	image                      explain.Image
	asJSON                     bool
}

func explainCommand() *cobra.Command {
	var f explainFlags
	cmd := &cobra.Command{
		Use:   "explain --bundle DIR | --rootfs DIR | --container ID | --pid N",
		Short: "Show what a container will get, or has got, and why",
		Long: `Show the GPUs, libraries, nodes, headers and caches of a container, each with its
reason, and which libcuda its loader opens. For a container that has not started,
also list each operation of the start, with owner and mode. Nothing is changed.

The exit status is 1 if the start would be refused, or if a running container
never got its GPUs or has lost them. A warning does not change it.`,
		Example: `  sudo gpuhook explain --container trainer
  sudo gpuhook explain --bundle /run/bundles/job
  gpuhook explain --rootfs ./rootfs -e NVIDIA_VISIBLE_DEVICES=0 --user 1000
  sudo gpuhook explain --pid 4242 --json | jq .loader`,
		Args: f.check,
		RunE: func(cmd *cobra.Command, _ []string) error {
			result, err := f.run(cmd)
			if err != nil {
				return errors.New(spec.Printable(err.Error()))
			}
			return writeDiagnosis(cmd, result, f.asJSON)
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.container, "container", "", "a running container's name or `ID`, under Docker, containerd or Podman")
	flags.IntVar(&f.pid, "pid", 0, "the host's number `N` of any process in a running container")
	flags.StringVar(&f.bundle, "bundle", "", "the `DIR` of an OCI bundle")
	flags.StringVar(&f.image.Rootfs, "rootfs", "", "the `DIR` of an unpacked image")
	flags.StringArrayVarP(&f.image.Env, "env", "e", nil, "with --rootfs: a variable, as `KEY=VALUE`; may be repeated")
	flags.StringVarP(&f.image.User, "user", "u", "", "with --rootfs: the `USER`[:GROUP], by name or number")
	flags.BoolVar(&f.image.ReadOnly, "read-only", false, "with --rootfs: the root is read-only")
	flags.StringVar(&f.shmSize, "shm-size", "64m", "with --rootfs: the `SIZE` of /dev/shm")
	flags.StringVar((*string)(&f.via), "via", "", "plan for the `DOOR` shim or hook; by default, what the bundle shows")
	flags.BoolVar(&f.asJSON, "json", false, "print JSON")
	return cmd
}

func (f *explainFlags) check(cmd *cobra.Command, args []string) (err error) {
	if len(args) > 0 {
		return usageErrorf("say what %q is: put --container, --pid, --bundle or --rootfs before it", args[0])
	}
	subjects := 0
	for _, given := range []bool{f.bundle != "", f.image.Rootfs != "", f.container != "", f.pid > 0} {
		if given {
			subjects++
		}
	}
	if subjects != 1 {
		return usageErrorf("give one of --container ID, --pid N, --bundle DIR and --rootfs DIR")
	}
	for _, name := range []string{"env", "user", "read-only", "shm-size"} {
		if cmd.Flags().Changed(name) && f.image.Rootfs == "" {
			return usageErrorf("--%s goes only with --rootfs", name)
		}
	}
	for _, variable := range f.image.Env {
		if strings.IndexByte(variable, '=') < 1 {
			return usageErrorf("--env %q is not KEY=VALUE", variable)
		}
	}
	if f.image.ShmSize, err = units.RAMInBytes(f.shmSize); err != nil {
		return usageErrorf("--shm-size %q is not a size such as 2g", f.shmSize)
	}
	switch {
	case f.via == "":
	case f.via != explain.Shim && f.via != explain.Hook:
		return usageErrorf("--via %q is neither shim nor hook", f.via)
	case f.bundle == "" && f.image.Rootfs == "":
		return usageErrorf("--via goes only with --bundle or --rootfs")
	}
	return nil
}

func (f *explainFlags) run(cmd *cobra.Command) (*explain.Result, error) {
	switch {
	case f.bundle != "":
		return explain.Bundle(f.bundle, f.via)
	case f.image.Rootfs != "":
		return explain.Rootfs(f.image, f.via)
	case f.container != "":
		return explain.Container(cmd.Context(), f.container)
	}
	return explain.Process(f.pid)
}

// diagnosis is the result of explain or doctor.
type diagnosis interface {
	WriteText(io.Writer) error
	Failed() bool
}

func writeDiagnosis(cmd *cobra.Command, result diagnosis, asJSON bool) (err error) {
	if asJSON {
		err = page.JSON(cmd.OutOrStdout(), result)
	} else {
		err = result.WriteText(cmd.OutOrStdout())
	}
	if err == nil && result.Failed() {
		return errReported
	}
	return err
}
