// Command gpuhook-prestart is the OCI hook that gives a container its NVIDIA
// GPUs, driver libraries, NVTX headers and cache folders.
//
//go:debug updatemaxprocs=0
package main

import (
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

	"github.com/gpuhook/gpuhook/cmd/internal/logging"
	"github.com/gpuhook/gpuhook/cmd/internal/version"
	"github.com/gpuhook/gpuhook/hook"
	"github.com/gpuhook/gpuhook/spec"
)

const usage = `Usage: gpuhook-prestart STAGE [--grant=ID,...|none] [--settings=FILE] [--config=FILE] [--debug]

An OCI hook: a runtime runs it with the container's state on standard input.
STAGE is the list in config.json that holds it: createRuntime (the usual one),
prestart or createContainer.

  --grant     the container's GPUs, whatever its environment asks for
  --settings  gpuhook's settings, in place of /etc/gpuhook/config.toml
  --config    the settings of NVIDIA's toolkit, in place of its usual file
  --debug     log every step
  --version   print the version

Example, in config.json:
  "hooks": {"createRuntime": [{"path": "/usr/bin/gpuhook-prestart",
    "args": ["gpuhook-prestart", "createRuntime"], "env": ["LC_ALL=C"]}]}
`

type arguments struct {
	hook.Options
	grant          []string
	debug, version bool
}

func main() {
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
	// At createContainer the working folder is the image's root.
	err := os.Chdir("/")
	host := hook.Load(args.Options)
	// crun discards a hook's output, and every runtime that of one that succeeds.
	options := logging.Options{Level: host.Settings.Log.Level, File: host.Settings.Log.File, Syslog: logrus.WarnLevel}
	if args.debug {
		options.Level = "debug"
	}
	log := logrus.NewEntry(logging.New(options))

	var c hook.Container
	if err == nil {
		var id string
		c, id, err = readContainer()
		if id != "" {
			log = log.WithField("container", id)
		}
	}
	if err != nil {
		log.Error(err)
		return 1
	}
	c.Grant = args.grant
	read := hook.Step{Name: "read", Took: time.Since(started)}
	plan, err := host.Prepare(c)
	if err != nil {
		log.Error(err)
		return 1
	}
	plan.Steps = slices.Insert(plan.Steps, 0, read)
	logging.Plan(log.WithField("program", "hook"), plan)
	return 0
}

func readContainer() (c hook.Container, id string, err error) {
	if _, err := unix.IoctlGetTermios(0, unix.TCGETS); err == nil {
		return c, "", errors.New("read container state: standard input is a terminal, but a runtime is meant to run this program; see gpuhook-prestart --help")
	}
	state, err := spec.ReadState(os.Stdin)
	if err != nil {
		return c, "", err
	}
	bundle, err := spec.ReadBundle(state.Bundle)
	return hook.Container{Bundle: bundle, PID: state.PID, RootSealed: state.Root != ""}, state.ID, err
}
