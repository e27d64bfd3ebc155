package engines

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gpuhook/gpuhook/tests/daemons"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

var podmans = []release{{"4-v1", daemons.Podman4, simhost.V1}, {"5-v2", daemons.Podman5, simhost.V2}}

// TestPodman configures once, as root, and then runs the same containers as
// root and as a plain user, under runc and crun.
func TestPodman(t *testing.T) {
	t.Parallel()
	simtest.Each(t, podmans, func(t *testing.T, r release) {
		h := newHost(t, r)
		h.Sh("mkdir /no-hooks; gpuhook configure podman")
		h.generateCDI()
		users := []int{0, simhost.UserID}
		for _, uid := range users {
			daemons.SetUpPodman(t, h.Host, uid, cudaImage)
		}
		for _, runtime := range []string{"runc", "crun"} {
			h.WriteConfig(fmt.Sprintf("[runtime]\nprograms = [%q]\n", runtime))
			for _, uid := range users {
				h.uid = uid
				h.step(fmt.Sprintf("%s,uid=%d", runtime, uid), func(h *host) { h.podmanDoors(runtime) })
			}
		}
		if r.name != podmans[0].name { // Podman 4.3 ignores the flag.
			h.run = likeDocker("podman", "--hooks-dir=/no-hooks")
			h.expectStarts(start{"--gpus 1", cuda, gpus(1)})
		}
		h.upgradeDriver()
		h.run = likeDocker("podman", "--hooks-dir=/no-hooks")
		for _, uid := range users {
			h.uid = uid
			h.step(fmt.Sprint("upgraded,uid=", uid), func(h *host) { h.expectStarts(start{"--device nvidia.com/gpu=1", cuda, gpus(1)}) })
		}
	})
}

func (h *host) podmanDoors(runtime string) {
	const gpu7 = "-e NVIDIA_VISIBLE_DEVICES=7"
	h.step("hooks.d", func(h *host) {
		h.run = likeDocker("podman", "--runtime="+runtime)
		h.expectStarts(
			start{"", plain, nothing},
			start{"-e NVIDIA_VISIBLE_DEVICES=1", cuda, gpus(1)},
			start{"--read-only --user 1234", cuda, all},
			start{"--device nvidia.com/gpu=2", cuda, gpus(2)},
		)
		if runtime == "runc" {
			h.expectRefusal(gpu7)
			return
		}
		h.step("refusal in syslog", func(h *host) {
			before := h.Syslog()
			h.refused(gpu7)
			h.expectReason(strings.TrimPrefix(h.Syslog(), before))
		})
	})
	h.step("shim", func(h *host) {
		h.run = likeDocker("podman", "--runtime=gpuhook", "--hooks-dir=/no-hooks")
		h.expectStarts(start{"-e NVIDIA_VISIBLE_DEVICES=0,2", cuda, gpus(0, 2)})
		h.expectRefusal(gpu7)
	})
	h.step("CDI", func(h *host) {
		h.run = likeDocker("podman", "--runtime="+runtime, "--hooks-dir=/no-hooks")
		h.expectStarts(start{"--device nvidia.com/gpu=0 --device nvidia.com/gpu=" + h.machine.GPUs[1].UUID, cuda, gpus(0, 1)})
	})
	h.step("shim and hooks.d", func(h *host) {
		h.run = likeDocker("podman", "--runtime=gpuhook")
		h.expectStarts(
			start{"-e NVIDIA_VISIBLE_DEVICES=2", cuda, gpus(2)},
			start{"--device nvidia.com/gpu=1", cuda, gpus(1)},
		)
	})
}

// Podman prepares the same bundle folder again at each start.
func TestPodmanRestart(t *testing.T) {
	t.Parallel()
	h := newHost(t, podmans[1])
	h.Sh("gpuhook configure podman --set-as-default")
	h.run = likeDocker("podman")
	for _, uid := range []int{0, simhost.UserID} {
		h.uid = uid
		h.step(fmt.Sprint("uid=", uid), func(h *host) {
			daemons.SetUpPodman(h.t, h.Host, uid)
			flags := "--detach -e NVIDIA_VISIBLE_DEVICES=1"
			if uid != 0 {
				flags += " --userns=keep-id"
			}
			id := strings.TrimSpace(h.must(h.run(strings.Fields(flags), plain)...))
			if got := h.must("podman", "inspect", "--format={{.OCIRuntime}}", id); got != "gpuhook\n" {
				h.t.Errorf("the default runtime is %s", got)
			}
			h.expect(h.must("podman", "exec", id, "sh", "-ec", h.survey()), gpus(1))
			h.must("podman", "restart", id)
			h.expect(h.must("podman", "exec", id, "sh", "-ec", h.survey()), gpus(1))
		})
	}
}
