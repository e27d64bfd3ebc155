package cgroup

import (
	"slices"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

// runc 1.1 finds no link in /dev/char, and so keeps the GPU from systemd. The
// links then appear before the hook looks, as when another container starts too.
func TestLinksThatAppearDuringAStart(t *testing.T) {
	simtest.Each(t, bothVersions, func(t *testing.T, cgroups simhost.Cgroups) {
		h := bootSystemd(t, cgroups)
		b := gpuBundle(h.Host, slices.Concat(systemdRules, gpuRules)...)
		b.Spec.Hooks = &specs.Hooks{CreateRuntime: []specs.Hook{{Path: "/bin/sh", Args: []string{"sh", "-ec", `mkdir -p /dev/char; cd /dev/char
			ln -s ../nvidia2 195:2; ln -s ../nvidiactl 195:255; ln -s ../nvidia-uvm 120:0; ln -s ../nvidia-uvm-tools 120:1`}}}}
		c := h.start(b, simhost.Via{Door: simhost.CreateRuntime})
		h.reload()
		c.survey().expect(t, "after a reload", survey{gpu1: closed}.withGrant())
	})
}
