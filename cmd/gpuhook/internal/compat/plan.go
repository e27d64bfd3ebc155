package compat

import (
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/gpuhook/gpuhook/hook"
	"github.com/gpuhook/gpuhook/spec"
)

// Plan returns the host's nodes and files that a privileged container would get
// for a request, whatever its image. It changes nothing.
func Plan(host *hook.Host, r Request) (*hook.Diagnosis, error) {
	b, err := spec.NewBundle(&specs.Spec{
		Process: &specs.Process{
			Env:          r.Env(host.Settings.Request.AllowedCapabilities),
			Capabilities: &specs.LinuxCapabilities{Bounding: []string{"CAP_SYS_ADMIN"}},
		},
		Hooks: &specs.Hooks{CreateRuntime: []specs.Hook{spec.Hook(spec.HookName, spec.CreateRuntime, r.Grant())}},
	})
	if err != nil {
		return nil, err
	}
	return host.Diagnose(b, false)
}
