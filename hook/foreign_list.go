package hook

import (
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/gpuhook/gpuhook/spec"
)

// HostParts returns the nodes and the driver's files that a container with
// this grant and environment would get. The files have no Path, as that
// depends on an image. It changes nothing.
func (h *Host) HostParts(grant, env []string) ([]Node, []File, error) {
	b, err := spec.NewBundle(&specs.Spec{Process: &specs.Process{
		Env: env, Capabilities: &specs.LinuxCapabilities{Bounding: []string{"CAP_SYS_ADMIN"}},
	}})
	if err != nil {
		return nil, nil, err
	}
	p := h.newPlanner(b)
	p.dryRun = true
	if err := p.planHost(grant); err != nil {
		return nil, nil, err
	}
	for _, f := range p.driverFiles {
		p.addFile(f, "")
	}
	return p.Nodes, slices.DeleteFunc(p.Files, func(f File) bool { return f.Source == "" }), nil
}
