package spec

import (
	"fmt"
	"path"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
)

const (
	// HookName is the hook program's name, by which its entries are known.
	HookName = "gpuhook-prestart"
	// toolkitHookName is the name under which Docker's --gpus registers a hook.
	toolkitHookName = "nvidia-container-runtime-hook"
	grantFlag       = "--grant"
)

var stages = [...]Stage{Prestart, CreateRuntime, CreateContainer}

// Hook returns the entry that runs program at a stage. A grant, if given, is
// all that the container gets, whatever its environment asks for.
func Hook(program string, stage Stage, grant []string) specs.Hook {
	args := []string{HookName, string(stage)}
	if len(grant) > 0 {
		args = append(args, grantFlag+"="+strings.Join(grant, ","))
	}
	// An empty env means "inherit", at CreateContainer from the image.
	return specs.Hook{Path: program, Args: args, Env: []string{"LC_ALL=C"}}
}

func (b *Bundle) hooksAt(stage Stage) []specs.Hook {
	switch stage {
	case Prestart:
		return b.Config.Hooks.Prestart //nolint:staticcheck // Deprecated, but what Docker uses.
	case CreateRuntime:
		return b.Config.Hooks.CreateRuntime
	default:
		return b.Config.Hooks.CreateContainer
	}
}

func runs(hook specs.Hook, name string) bool {
	return path.Base(hook.Path) == name || len(hook.Args) > 0 && path.Base(hook.Args[0]) == name
}

// grants returns the values of --grant in all of our hook entries.
func (b *Bundle) grants() []string {
	var values []string
	for _, stage := range stages {
		for _, hook := range b.hooksAt(stage) {
			if !runs(hook, HookName) {
				continue
			}
			for i, arg := range hook.Args {
				// The hook takes its flags with one dash or two, and "=" or a space.
				name, value, joined := strings.Cut(arg, "=")
				if name != grantFlag && name != grantFlag[1:] {
					continue
				}
				if !joined && i+1 < len(hook.Args) {
					value = hook.Args[i+1]
				}
				values = append(values, value)
			}
		}
	}
	return values
}

// CheckStages refuses a hook entry whose stage argument does not fit the list
// that holds it. The hook would look for the container in the wrong namespace.
func (b *Bundle) CheckStages() error {
	for _, stage := range stages {
		for _, hook := range b.hooksAt(stage) {
			if !runs(hook, HookName) && !runs(hook, toolkitHookName) {
				continue
			}
			inside := false
			for _, arg := range hook.Args {
				inside = inside || arg == string(CreateContainer)
			}
			// Prestart and CreateRuntime are alike, and Podman swaps them.
			if inside != (stage == CreateContainer) {
				return fmt.Errorf("the hook is registered under hooks.%[1]s but its arguments name another stage: make them [%[2]q, %[1]q]",
					stage, HookName)
			}
		}
	}
	return nil
}
