package compat

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/spf13/pflag"

	"github.com/gpuhook/gpuhook/hook"
	"github.com/gpuhook/gpuhook/spec"
)

// HookArguments recognises a call of one of the toolkit's CDI hooks, and
// returns its arguments from the hook's name on.
func HookArguments(argv []string) ([]string, bool) {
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

var errUnknownHook = errors.New("unknown hook")

// call is one hook of a CDI spec.
type call struct {
	hook.Foreign
	warnings []hook.Note
}

// affectsLoader reports whether the call has a say in which library is loaded.
func (c call) affectsLoader() bool {
	return len(c.Links)+len(c.LibraryDirs) > 0 || c.ForwardCompat
}

func parseCall(args []string) (c call, err error) {
	const usualCompatDir = "/usr/local/cuda/compat"
	var links []string
	mode, compatDir := "0", usualCompatDir
	flags := pflag.NewFlagSet(args[0], pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	switch args[0] {
	case "create-symlinks":
		flags.StringSliceVar(&links, "link", nil, "")
	case "update-ldcache", "create-soname-symlinks":
		flags.StringSliceVar(&c.LibraryDirs, "folder", nil, "")
		flags.String("ldconfig-path", "", "") // The same is done without that program.
	case "enable-cuda-compat":
		c.ForwardCompat = true
		// The libcuda that is mounted tells the host's version.
		flags.String("host-driver-version", "", "")
		flags.String("host-cuda-version", "", "")
		flags.StringVar(&compatDir, "cuda-compat-container-root", usualCompatDir, "")
	case "disable-device-node-modification":
		c.MaskParams = true
	case "update-application-profile":
		c.Profile = true
	case "chmod":
		flags.StringSliceVar(&c.Chmod, "path", nil, "")
		flags.StringVar(&mode, "mode", "", "")
	default:
		return c, errUnknownHook
	}
	if err := flags.Parse(args[1:]); err != nil {
		return c, fmt.Errorf("%w; gpuhook, which provides this hook, does not support it", err)
	}
	if flags.NArg() > 0 {
		return c, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	}
	for _, link := range links {
		parts := strings.Split(link, "::")
		if len(parts) != 2 || parts[0] == "" || parts[1] == "" {
			return c, fmt.Errorf("--link %q is not TARGET::LINK", link)
		}
		c.Links = append(c.Links, hook.Link{Target: parts[0], Path: path.Join("/", parts[1])})
	}
	for i, dir := range c.LibraryDirs {
		c.LibraryDirs[i] = path.Join("/", dir)
	}
	bits, err := strconv.ParseUint(mode, 8, 9)
	if err != nil {
		return c, fmt.Errorf("--mode %q is not an octal number up to 777", mode)
	}
	c.Mode = uint32(bits)
	if slices.Contains(c.Chmod, "") {
		return c, errors.New("--path is empty")
	}
	if compatDir != "" && path.Clean(compatDir) != usualCompatDir {
		c.ForwardCompat = false
		c.warnings = []hook.Note{{Code: "compat", Message: fmt.Sprintf("the host's libcuda is used: gpuhook supports compat libraries only in %s, not in %s", usualCompatDir, compatDir)}}
	}
	return c, nil
}

// ServeHook does the work of one hook call, as HookArguments returned it, for
// the container whose state is in stdin.
func ServeHook(host *hook.Host, args []string, stdin io.Reader) (*hook.Plan, error) {
	own, err := parseCall(args)
	if errors.Is(err, errUnknownHook) {
		// As in the toolkit, so that a newer spec still starts its containers.
		return &hook.Plan{Warnings: []hook.Note{{Code: "cdi-hook", Message: fmt.Sprintf("the CDI spec calls the hook %q, which gpuhook does not know and skips", args[0])}}}, nil
	}
	if err != nil {
		return nil, fmt.Errorf("CDI hook %s: %w", args[0], err)
	}
	state, err := spec.ReadState(stdin)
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
		theirs, ok := HookArguments(entry.Args)
		return ok && slices.Equal(theirs, args)
	}
	// At any other stage we would be in the host's mount namespace.
	i := slices.IndexFunc(hooks.CreateContainer, isOwn)
	if i < 0 || slices.ContainsFunc(slices.Concat(hooks.Prestart, hooks.CreateRuntime), isOwn) { //nolint:staticcheck // Deprecated, but still run.
		return own, errors.New("it runs only as a createContainer hook; change its hookName in the CDI spec")
	}
	program, _ := os.Stat(hooks.CreateContainer[i].Path)
	var all hook.Foreign
	last := false
	for _, entry := range hooks.CreateContainer {
		theirs, _ := HookArguments(entry.Args)
		if other, _ := os.Stat(entry.Path); len(theirs) == 0 || !os.SameFile(program, other) {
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
