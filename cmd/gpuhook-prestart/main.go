// Command gpuhook-prestart is the OCI hook that gives a container its NVIDIA
// GPUs, driver libraries, NVTX headers and cache directories. Under the name
// nvidia-cdi-hook it serves the hooks in other programs' CDI specs. It owns
// the hook's command line, and changes the container and the host only through package hook.
//
//go:debug updatemaxprocs=0
package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/cmd/internal/cdihook"
	"github.com/gpuhook/gpuhook/cmd/internal/logging"
	"github.com/gpuhook/gpuhook/cmd/internal/version"
	"github.com/gpuhook/gpuhook/hook"
	"github.com/gpuhook/gpuhook/spec"
)

const usage = `Usage: gpuhook-prestart STAGE [--grant=ID,...|none] [--settings=FILE] [--config=FILE] [--spec=FILE] [--debug]

An OCI hook: a runtime runs it with the container's state on standard input.
STAGE is the list in config.json that holds it: createRuntime (the usual one),
prestart or createContainer.

  --grant     the container's GPUs, whatever its environment asks for
  --settings  gpuhook's settings, in place of /etc/gpuhook/config.toml
  --config    the settings of NVIDIA's toolkit, in place of its usual file
  --spec      the container's configuration, in place of the bundle's config.json
  --debug     log every step
  --version   print the version

Example, in config.json:
  "hooks": {"createRuntime": [{"path": "/usr/bin/gpuhook-prestart",
    "args": ["gpuhook-prestart", "createRuntime"], "env": ["LC_ALL=C"]}]}
`

type arguments struct {
	hook.Options
	grant          []string
	specFile       string
	debug, version bool
}

func main() {
	if args, ok := cdihook.Arguments(os.Args); ok {
		os.Exit(cdihook.Run(os.Args[0], args, os.Stdout))
	}
	started := time.Now()
	args, err := parseArguments(os.Args[1:])
	switch {
	case errors.Is(err, flag.ErrHelp):
		fmt.Print(usage)
	case err != nil:
		logging.New(logging.Options{Syslog: logrus.ErrorLevel}).Errorf("%v; see gpuhook-prestart --help", err)
		os.Exit(2)
	case args.version:
		fmt.Println("gpuhook-prestart version", version.Version)
	case args.Stage == "poststart" || args.Stage == "poststop":
		// Set-ups made for NVIDIA's hook may register it at these too.
	default:
		os.Exit(run(args, started))
	}
}

func parseArguments(argv []string) (args arguments, err error) {
	flags := flag.NewFlagSet(spec.HookName, flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.Func("grant", "", func(value string) error {
		args.grant = append(args.grant, value)
		return nil
	})
	absolute := func(target *string) func(string) error {
		return func(file string) (err error) {
			*target, err = filepath.Abs(file)
			return err
		}
	}
	flags.Func("settings", "", absolute(&args.ConfigFile))
	flags.Func("config", "", absolute(&args.ToolkitConfigFile))
	flags.Func("spec", "", absolute(&args.specFile))
	flags.BoolVar(&args.debug, "debug", false, "")
	flags.BoolVar(&args.version, "version", false, "")
	if err := flags.Parse(argv); err != nil || args.version {
		return args, err
	}
	args.Stage = spec.Stage(flags.Arg(0))
	if !slices.Contains([]spec.Stage{spec.Prestart, spec.CreateRuntime, spec.CreateContainer, "poststart", "poststop"}, args.Stage) {
		return args, fmt.Errorf("the first argument must be the hook's stage (createRuntime, prestart or createContainer), not %q", args.Stage)
	}
	if err := flags.Parse(flags.Args()[1:]); err != nil {
		return args, err
	}
	if flags.NArg() > 0 {
		return args, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	}
	return args, nil
}

func run(args arguments, started time.Time) int {
	// At createContainer the working directory is the image's root.
	err := os.Chdir("/")
	host := hook.Load(args.Options)
	if args.debug {
		host.Settings.Log.Level = "debug"
	}
	var state spec.State
	if err == nil {
		state, err = readState()
	}
	var plan *hook.Plan
	if err == nil {
		plan, err = prepare(host, state, args, started)
	}
	return logging.HookOutcome(host, state.ID, plan, err)
}

func readState() (spec.State, error) {
	if _, err := unix.IoctlGetTermios(0, unix.TCGETS); err == nil {
		return spec.State{}, errors.New("read container state: standard input is a terminal, but a runtime is meant to run this program; see gpuhook-prestart --help")
	}
	return spec.ReadState(os.Stdin)
}

func prepare(host *hook.Host, state spec.State, args arguments, started time.Time) (*hook.Plan, error) {
	crun := state.Root != ""
	file := cmp.Or(args.specFile, filepath.Join(state.Bundle, "config.json"))
	bundle, unread := spec.ReadBundleConfig(state.Bundle, file)
	if unread == nil && crun {
		unread = bundle.CheckKeys()
	}
	if unread != nil {
		outline, err := spec.ReadOutline(state.Bundle, file, host.Settings.Request)
		if err != nil {
			// The runtime has read a configuration that we cannot see, and it may hold a request.
			return nil, fmt.Errorf("%w; if the runtime read another file, give it to the hook with --spec", err)
		}
		if outline.Edited {
			// This grant is the shim's, from an earlier start. If the request still stands, the outline has it.
			args.grant = nil
		}
		return host.Screen(outline, unread, args.grant...)
	}
	read := hook.Step{Name: "read", Took: time.Since(started)}
	plan, err := host.Prepare(hook.Container{Bundle: bundle, PID: state.PID, RootSealed: crun, Grant: args.grant})
	if err != nil {
		return nil, err
	}
	plan.Steps = slices.Insert(plan.Steps, 0, read)
	return plan, nil
}
