package engines

import (
	"strings"
	"testing"
)

func TestDockerShowsAnIgnoredRequest(t *testing.T) {
	t.Parallel()
	h := newHost(t, dockers[1])
	h.startDocker("{}", "")
	h.WriteConfig("[request]\nenvironment = 'privileged'")
	h.expectStarts(start{dockerDoors[0], plain, nothing})

	h.WriteConfig("[request]\nenvironment = 'privileged'\nrefuse-ignored = true")
	for _, door := range dockerDoors {
		if r := h.refused(door); !strings.Contains(r.Stderr, "refuse-ignored") || !strings.Contains(r.Stderr, "[request] environment is") {
			t.Errorf("the refusal lacks its reason: %s", r)
		}
	}
	// Docker passes on the quotes in such a file.
	h.WriteFile("/tmp/gpu.env", "NVIDIA_VISIBLE_DEVICES=\"1\"\r\nGPUHOOK_NEW='on'\r\n", 0o644)
	h.expectStarts(
		start{dockerDoors[0] + " --cap-add SYS_ADMIN", plain, gpus(1)},
		start{"--runtime gpuhook --env-file /tmp/gpu.env --cap-add SYS_ADMIN", plain, gpus(1)},
		start{"--runtime gpuhook -e GPUHOOK_NEW=on", plain, nothing},
		start{"--runtime gpuhook -e NVIDIA_VISIBLE_DEVICES=void", cuda, nothing},
	)
}
