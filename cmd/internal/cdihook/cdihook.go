// Package cdihook serves the hooks in CDI specs that NVIDIA's tools wrote, which
// call "nvidia-cdi-hook NAME" or "nvidia-ctk hook NAME". It turns a call into a
// hook.Foreign, and changes the container only through hook.Host.Serve.
//
// It runs as root, perhaps with an image's environment, and is part of the small
// hook program. So it must import no CLI framework.
package cdihook

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/gpuhook/gpuhook/cmd/internal/logging"
	"github.com/gpuhook/gpuhook/cmd/internal/version"
	"github.com/gpuhook/gpuhook/hook"
	"github.com/gpuhook/gpuhook/internal/hostfile"
	"github.com/gpuhook/gpuhook/spec"
)

const usage = `Usage: nvidia-cdi-hook NAME [flags], or nvidia-ctk hook NAME [flags]

gpuhook, under the names that other programs' CDI specs call. A runtime runs it
as a createContainer hook, with the container's state on standard input.

  create-symlinks --link TARGET::LINK...
  update-ldcache --folder FOLDER...
  enable-cuda-compat
  disable-device-node-modification
  update-application-profile
  chmod --mode MODE --path PATH...

Any other name warns and succeeds.
`

// Arguments recognises a call of one of the toolkit's CDI hooks, and
// returns its arguments from the hook's name on.
func Arguments(argv []string) ([]string, bool) {
	skipVerbosity := func(args []string) []string {
		for len(args) > 0 && slices.Contains([]string{"--debug", "-d", "--quiet"}, args[0]) {
			args = args[1:]
		}
		return args
	}
	if len(argv) == 0 {
		return nil, false
	}
	switch name, args := path.Base(argv[0]), skipVerbosity(argv[1:]); {
	case name == "nvidia-cdi-hook":
		return args, true
	case name == "nvidia-ctk" && len(args) > 0 && args[0] == "hook":
		return skipVerbosity(args[1:]), true
	}
	return nil, false
}

// Run serves the call that Arguments found in the command line of program, and
// returns the exit status.
func Run(program string, args []string, stdout io.Writer) int {
	switch {
	case len(args) == 0 || args[0] == "help" || args[len(args)-1] == "--help" || args[len(args)-1] == "-h":
		fmt.Fprint(stdout, usage)
		return 0
	case args[0] == "--version" || args[0] == "-v":
		fmt.Fprint(stdout, version.Provides(path.Base(program)))
		return 0
	}
	// The working directory is the image's root. Old specs give their hooks no
	// environment, and the runtime then passes on the image's.
	os.Clearenv()
	err := os.Chdir("/")
	host := hook.Load(hook.Options{Stage: spec.CreateContainer})
	var plan *hook.Plan
	if err == nil {
		plan, err = serve(host, args)
	}
	return logging.HookOutcome(host, "", plan, err)
}

// serve does the work of one call, for the container whose state is on standard input.
func serve(host *hook.Host, args []string) (*hook.Plan, error) {
	own, err := parseCall(args)
	if errors.Is(err, errUnknownHook) {
		// As in the toolkit, so that a newer spec still starts its containers.
		return &hook.Plan{Warnings: []hook.Note{{Code: "cdi-hook", Message: fmt.Sprintf("the CDI spec calls the hook %q, which gpuhook does not know and skips", args[0])}}}, nil
	}
	if err != nil {
		return nil, fmt.Errorf("CDI hook %s: %w", args[0], err)
	}
	state, err := spec.ReadState(os.Stdin)
	if err != nil {
		return nil, err
	}
	bundle, err := spec.ReadBundle(state.Bundle)
	if err != nil {
		return nil, err
	}
	if own.Foreign, err = share(bundle.Config.Hooks, args, own.Foreign); err != nil {
		return nil, fmt.Errorf("CDI hook %s: %w", args[0], err)
	}
	// Settings that cannot be read may have switched the compat libraries off.
	if own.ForwardCompat && host.SettingsError != nil {
		own.ForwardCompat = false
		own.warnings = append(own.warnings, hook.Note{Code: "settings", Message: fmt.Sprintf("%v; the host's libcuda is used", host.SettingsError)})
	}
	plan, err := host.Serve(bundle, own.Foreign)
	if err != nil {
		return nil, fmt.Errorf("CDI hook %s: %w", args[0], err)
	}
	plan.Warnings = append(own.warnings, plan.Warnings...)
	return plan, nil
}

// share leaves the loader to the last of a bundle's calls that affect it, which
// acts for them all. So their order does not matter, and no call has to trust
// what another left in the image.
func share(hooks *specs.Hooks, args []string, own hook.Foreign) (hook.Foreign, error) {
	isOwn := func(entry specs.Hook) bool {
		theirs, ok := Arguments(entry.Args)
		return ok && slices.Equal(theirs, args)
	}
	// At any other stage we would be in the host's mount namespace.
	i := slices.IndexFunc(hooks.CreateContainer, isOwn)
	if i < 0 || slices.ContainsFunc(slices.Concat(hooks.Prestart, hooks.CreateRuntime), isOwn) { //nolint:staticcheck // Deprecated, but still run.
		return own, errors.New("it runs only as a createContainer hook; change its hookName in the CDI spec")
	}
	var all hook.Foreign
	last := false
	for _, entry := range hooks.CreateContainer {
		theirs, _ := Arguments(entry.Args)
		if len(theirs) == 0 || !sameInstallation(hooks.CreateContainer[i].Path, entry.Path) {
			continue
		}
		if c, err := parseCall(theirs); err == nil && c.affectsLoader() {
			all.LibraryDirs, all.ForwardCompat = append(all.LibraryDirs, c.LibraryDirs...), all.ForwardCompat || c.ForwardCompat
			last = isOwn(entry)
		}
	}
	own.LibraryDirs, own.ForwardCompat = nil, false
	if last {
		own.LibraryDirs, own.ForwardCompat = all.LibraryDirs, all.ForwardCompat
	}
	return own, nil
}

// sameInstallation reports whether other leads to the program at own, or to one
// of gpuhook's beside it. nvidia-cdi-hook is a link to the hook and nvidia-ctk a
// link to the CLI, and one container's specs may call both.
func sameInstallation(own, other string) bool {
	own, _ = filepath.EvalSymlinks(own)
	dir := filepath.Dir(own)
	return hostfile.Same(other, own) || hostfile.Same(other, filepath.Join(dir, spec.HookName)) || hostfile.Same(other, filepath.Join(dir, "gpuhook"))
}
