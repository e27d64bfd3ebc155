package compat

import (
	"strings"
	"testing"

	"github.com/gpuhook/gpuhook/tests/assets"
	"github.com/gpuhook/gpuhook/tests/daemons"
	"github.com/gpuhook/gpuhook/tests/simhost"
)

// The daemon.json is one that the toolkit wrote, and dockerd finds nvidia-cdi-hook on its PATH.
func TestDockerSetUpForTheToolkit(t *testing.T) {
	t.Parallel()
	h := newHost(t, simhost.Options{Layers: []*assets.Asset{assets.DockerNext, assets.ContainerdCurrent}}, nil)
	h.WriteFile("/etc/docker/daemon.json", `{"runtimes": {"nvidia": {"args": [], "path": "nvidia-container-runtime"}}}`, 0o644)
	h.Sh("gpuhook cdi refresh")
	daemons.StartDocker(t, h.Host, daemons.DockerOptions{})
	run := func(flags string) string {
		t.Helper()
		args := append(strings.Fields("docker run --rm "+flags), daemons.Plain, "sh", "-c", usableGPUs+capabilities)
		r := h.Run(simhost.Cmd{Args: args})
		if r.ExitCode != 0 {
			t.Fatal(r)
		}
		return r.Stdout
	}
	h.equal("--runtime", run("--runtime nvidia -e NVIDIA_VISIBLE_DEVICES=1"), "nvidia3\ncompute utility")
	// From 29.2, --gpus becomes such a request while there is a spec.
	h.equal("a CDI request", run("--device nvidia.com/gpu=2 -e NVIDIA_VISIBLE_DEVICES=all -e NVIDIA_DRIVER_CAPABILITIES=video"), "nvidia0\nvideo")
	h.Sh("rm " + refreshed)
	h.equal("--gpus with none", run("--gpus device=0,capabilities=video"), "nvidia2\nvideo")
}
