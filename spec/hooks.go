package spec

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/gpuhook/gpuhook/internal/cmdline"
)

const (
	// HookName is the hook program's name, by which its entries are known.
	HookName = "gpuhook-prestart"
	// toolkitHookName is the name under which Docker's --gpus registers a hook.
	toolkitHookName = "nvidia-container-runtime-hook"
	// toolkitCLIName is the program that ctr's --gpus registers.
	toolkitCLIName = "nvidia-container-cli"
	grantFlag      = "--grant"
)

var stages = [...]Stage{Prestart, CreateRuntime, CreateContainer}

// Hook returns the entry that runs program at a stage. A grant, if given, is
// all that the container gets, whatever its environment asks for.
func Hook(program string, stage Stage, grant []string) specs.Hook {
	args := []string{HookName, string(stage)}
	if len(grant) > 0 {
		args = append(args, grantFlag+"="+strings.Join(grant, ","))
	}
	// An empty env means "inherit", at CreateContainer from the image. The hook
	// does one thing at a time, and Go starts sooner with one processor to set up.
	return specs.Hook{Path: program, Args: args, Env: []string{"LC_ALL=C", "GOMAXPROCS=1"}}
}

func (b *Bundle) hooksAt(stage Stage) []specs.Hook { return *listAt(b.Config.Hooks, stage) }

func listAt(hooks *specs.Hooks, stage Stage) *[]specs.Hook {
	switch stage {
	case Prestart:
		return &hooks.Prestart //nolint:staticcheck // Deprecated, but what Docker uses.
	case CreateRuntime:
		return &hooks.CreateRuntime
	}
	return &hooks.CreateContainer
}

func runs(hook specs.Hook, name string) bool {
	return path.Base(hook.Path) == name || len(hook.Args) > 0 && path.Base(hook.Args[0]) == name
}

// grants returns the values of --grant in all of our hook entries, and the
// devices in the entry of "ctr run --gpus". Without those, the shim would add
// the GPUs that the image asks for to the ones that the user chose.
func (b *Bundle) grants() []string {
	var values []string
	for _, stage := range stages {
		for _, hook := range b.hooksAt(stage) {
			if runs(hook, HookName) {
				// The hook takes its flags with one dash or two.
				values = append(values, cmdline.Values(hook.Args, grantFlag, grantFlag[1:])...)
			} else if args, found := configureArgs(hook); found {
				values = slices.Concat(values, []string{"none"}, cmdline.Values(args, "--device", "-d"))
			}
		}
	}
	return values
}

// hasForeignGPUs reports whether the engine has applied a CDI spec of NVIDIA's tools, which all register these hooks.
func (b *Bundle) hasForeignGPUs() bool {
	return slices.ContainsFunc(b.hooksAt(CreateContainer), func(hook specs.Hook) bool {
		return runs(hook, "nvidia-cdi-hook") || runs(hook, "nvidia-ctk")
	})
}

// configureArgs returns what follows "nvidia-container-cli ... configure" in an
// entry. ctr runs that program through another, so it need not come first.
func configureArgs(hook specs.Hook) ([]string, bool) {
	program := slices.IndexFunc(hook.Args, func(arg string) bool { return path.Base(arg) == toolkitCLIName })
	command := slices.Index(hook.Args, "configure")
	return hook.Args[command+1:], program >= 0 && command > program
}

// CheckStages refuses a hook entry whose stage argument does not fit the list
// that holds it. The hook would look for the container in the wrong namespace.
func (b *Bundle) CheckStages() error {
	for _, stage := range stages {
		for _, hook := range b.hooksAt(stage) {
			if !runs(hook, HookName) && !runs(hook, toolkitHookName) {
				continue
			}
			// Prestart and CreateRuntime are alike, and Podman swaps them.
			if slices.Contains(hook.Args, string(CreateContainer)) != (stage == CreateContainer) {
				return fmt.Errorf("the hook is registered under hooks.%[1]s but its arguments name another stage: make them [%[2]q, %[1]q]",
					stage, HookName)
			}
		}
	}
	return nil
}
