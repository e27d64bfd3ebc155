package engines

import (
	"strings"
	"testing"

	"github.com/gpuhook/gpuhook/tests/daemons"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

var (
	dockers = []release{{"26-v1", daemons.Docker26, simhost.V1}, {"next-v2", daemons.DockerNext, simhost.V2}}
	// oldDocker has no CDI, and no variable that names BuildKit's runtime.
	oldDocker = release{"20-v2", daemons.Docker20, simhost.V2}
)

// The two ways in which a Docker user asks for GPU 1.
var dockerDoors = []string{"--gpus device=1", "--runtime gpuhook -e NVIDIA_VISIBLE_DEVICES=1"}

// startDocker starts dockerd after "gpuhook configure docker" with the flags.
func (h *host) startDocker(daemonJSON, flags string) {
	h.run = likeDocker("docker")
	h.WriteFile("/etc/docker/daemon.json", daemonJSON, 0o644)
	h.Sh("gpuhook configure docker " + flags)
	daemons.StartDocker(h.t, h.Host, daemons.DockerOptions{Images: []daemons.Image{cudaImage}})
}

func TestDocker(t *testing.T) {
	t.Parallel()
	simtest.Each(t, []release{oldDocker, dockers[0], dockers[1]}, func(t *testing.T, r release) {
		h := newHost(t, r)
		h.startDocker("{}", "")
		h.expectStarts(
			start{"", cuda, nothing},
			start{"--gpus all", plain, all},
			start{"--gpus 2", plain, gpus(0, 1)},
			start{"--gpus device=0,capabilities=compute", cuda, grant{driver: true, gpus: []int{0}}},
			start{"--gpus device=" + h.machine.GPUs[2].UUID + " --read-only --user 1234", cuda, gpus(2)},
			start{"--runtime gpuhook", plain, nothing},
			start{"--runtime gpuhook", cuda, all},
			start{"--runtime gpuhook -e NVIDIA_VISIBLE_DEVICES=0,2", cuda, gpus(0, 2)},
			start{"--runtime gpuhook --gpus device=1", cuda, gpus(1)},
			start{"--runtime gpuhook --gpus device=1 -e NVIDIA_VISIBLE_DEVICES=2", cuda, gpus(1)},
		)
		h.expectRefusal("--gpus device=7")
		h.expectRefusal("--runtime gpuhook -e NVIDIA_VISIBLE_DEVICES=7")
		for _, door := range dockerDoors {
			h.step("life of "+door, func(h *host) { h.dockerLife(door) })
		}
	})
}

// dockerLife takes a container with GPU 1 through exec, restart and commit.
func (h *host) dockerLife(door string) {
	id := strings.TrimSpace(h.must(h.run(strings.Fields(door+" --detach"), plain)...))
	look := func(h *host) { h.expect(h.must("docker", "exec", id, "sh", "-ec", h.survey()), gpus(1)) }
	h.step("exec", look)
	h.must("docker", "restart", id)
	h.step("restart", look)

	const image = "localhost/committed:1"
	h.must("docker", "commit", id, image)
	h.must("docker", "rm", "--force", id)
	h.expectNoFilesOfOurs(h.run(nil, image, "sh", "-ec", findOurFiles))
	h.expectStarts(
		start{"", image, grant{keptHeaders: true}},
		start{"--gpus device=2", image, gpus(2)},
		start{"--runtime gpuhook -e NVIDIA_VISIBLE_DEVICES=0", image, gpus(0)},
	)
}

func TestDockerDefaultRuntimeAndCDI(t *testing.T) {
	t.Parallel()
	simtest.Each(t, dockers, func(t *testing.T, r release) {
		h := newHost(t, r)
		h.generateCDI()
		h.startDocker(`{"features": {"cdi": true}}`, "--set-as-default")
		h.expectStarts(
			start{"", plain, nothing},
			start{"", cuda, all},
			start{"-e NVIDIA_VISIBLE_DEVICES=2", cuda, gpus(2)},
			start{"--gpus device=0", cuda, gpus(0)},
			start{"--runtime runc", cuda, nothing},

			start{"--runtime runc --device nvidia.com/gpu=all", plain, all},
			start{"--runtime runc --device nvidia.com/gpu=1", cuda, gpus(1)},
			start{"--runtime runc --device nvidia.com/gpu=0 --device nvidia.com/gpu=" + h.machine.GPUs[2].UUID, cuda, gpus(0, 2)},
			start{"--runtime runc --device nvidia.com/gpu=1 --gpus all", cuda, gpus(1)},
			start{"--device nvidia.com/gpu=1", cuda, gpus(1)},
			start{"--device nvidia.com/gpu=1 -e NVIDIA_VISIBLE_DEVICES=all", plain, gpus(1)},
		)
		h.upgradeDriver()
		h.step("upgraded", func(h *host) {
			h.expectStarts(start{"--runtime runc --device nvidia.com/gpu=1", cuda, gpus(1)})
		})
	})
}

func TestDockerUserNamespace(t *testing.T) {
	t.Parallel()
	simtest.Each(t, dockers, func(t *testing.T, r release) {
		h := newHost(t, r)
		h.generateCDI()
		h.startDocker(`{"userns-remap": "`+simhost.User+`", "features": {"cdi": true}}`, "")
		if got := strings.Fields(h.must(h.run(nil, plain, "cat", "/proc/self/uid_map")...)); got[1] == "0" {
			t.Fatalf("the container's root is the host's: %v", got)
		}
		h.expectStarts(
			start{dockerDoors[0], cuda, gpus(1)},
			start{dockerDoors[1], cuda, gpus(1)},
			start{"--gpus all --read-only --user 1234", plain, all},
			start{"--device nvidia.com/gpu=1", cuda, gpus(1)},
		)
	})
}

// Both ways start to work only with dockerd's next start, and unconfigure takes the runtime away.
func TestDockerNeedsARestart(t *testing.T) {
	t.Parallel()
	h := newHost(t, dockers[1])
	h.run = likeDocker("docker")
	const hook = simhost.BinDir + "/nvidia-container-runtime-hook"
	h.Sh("rm " + hook)
	dockerd := daemons.StartDocker(t, h.Host, daemons.DockerOptions{})
	restart := func() {
		dockerd.Stop(t)
		dockerd = daemons.StartDocker(t, h.Host, daemons.DockerOptions{})
	}
	expectError := func(flags, words string) {
		if r := h.refused(flags); !strings.Contains(r.Stderr, words) {
			t.Errorf("want %q: %s", words, r)
		}
	}
	const unknownRuntime = "unknown or invalid runtime name: gpuhook"

	h.Sh("ln -s gpuhook-prestart " + hook + "; gpuhook configure docker --set-as-default")
	expectError(dockerDoors[0], `could not select device driver "" with capabilities: [[gpu]]`)
	expectError(dockerDoors[1], unknownRuntime)
	restart()
	h.expectStarts(start{dockerDoors[0], plain, gpus(1)}, start{dockerDoors[1], plain, gpus(1)})
	h.Sh("gpuhook unconfigure docker")
	restart()
	expectError(dockerDoors[1], unknownRuntime)
	h.expectStarts(start{"-e NVIDIA_VISIBLE_DEVICES=1", plain, nothing})
}
