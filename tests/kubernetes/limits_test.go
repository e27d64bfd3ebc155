package kubernetes

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gpuhook/gpuhook/tests/daemons"
)

func TestLimitsAndMessages(t *testing.T) {
	t.Parallel()
	n := newNode(t, containerd24)
	n.startContainerd(t)
	plugin := n.startPlugin(t)
	n.awaitMetric(t, "gpuhook_nri_driver_ready", 1)
	pod := n.cri.RunPod(t, &podConfig{}, "")
	with := func(c *containerConfig, variables ...string) *containerConfig {
		c.Envs = append(c.Envs, daemons.Env(variables...)...)
		return c
	}
	many := make([]string, 20001)
	for i := range many {
		many[i] = fmt.Sprintf("V%d=", i)
	}
	n.want(t, pod.Start(t, with(&containerConfig{}, many...)), has{})
	// The node's settings ignore this image's request, unless it is privileged, which only the hook can tell.
	n.want(t, pod.Start(t, with(fromCUDAImage(&containerConfig{}), many...)), has{})
	_, err := pod.TryStart(t, with(byMounts("0"), many...))
	wantError(t, err, `"env" has more entries than the limit`, "makes a request, in mounts under")

	long := "\x1b[2J" + strings.Repeat("x", 70000)
	_, err = pod.TryStart(t, with(byMounts("0"), "NVIDIA_REQUIRE_"+long+"="+long))
	wantError(t, err, `gpuhook: NVIDIA_REQUIRE_\x1b[2Jxxx`, "limit of 64 KiB")
	_, log := plugin.Output()
	for line := range strings.Lines(fmt.Sprintln(err) + log) {
		if len(line) > 4096 || strings.Contains(line, "\x1b") {
			t.Errorf("a line of %d bytes: %.200q", len(line), line)
		}
	}
}
