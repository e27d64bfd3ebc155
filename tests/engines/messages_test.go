package engines

import (
	"slices"
	"strings"
	"testing"

	"github.com/gpuhook/gpuhook/tests/daemons"
)

// Nothing reads a container's standard error until it has been created, so a
// refusal that fills that pipe would hang "docker run", and "docker rm" after it.
func TestLongRefusalDoesNotHangDocker(t *testing.T) {
	t.Parallel()
	long := strings.Repeat("x", 65400)
	images := []daemons.Image{
		{Name: "localhost/value:1", Env: []string{"NVIDIA_REQUIRE_X=brand=" + long}},
		{Name: "localhost/controls:1", Env: []string{"NVIDIA_REQUIRE_X=brand=" + strings.Repeat("\x1b", 65400)}},
		{Name: "localhost/name:1", Env: []string{"NVIDIA_REQUIRE_" + long + "=" + long + long}},
	}
	fixes := []string{"NVIDIA_DISABLE_REQUIRE=1", "NVIDIA_DISABLE_REQUIRE=1", "limit of 64 KiB"}
	h := newHost(t, dockers[1])
	h.Sh("gpuhook configure docker")
	daemons.StartDocker(t, h.Host, daemons.DockerOptions{Images: images})
	for _, door := range dockerDoors {
		for i, image := range images {
			r := h.try(slices.Concat([]string{"docker", "run", "--name=long", "--network=none"}, strings.Fields(door), []string{image.Name, "true"})...)
			if r.ExitCode == 0 || !strings.Contains(r.Stderr, fixes[i]) || len(r.Stderr) > 16<<10 || strings.Contains(r.Stderr, "\x1b") {
				t.Errorf("%d bytes: %.500q", len(r.Stderr), r)
			}
			h.must("docker", "rm", "--force", "long")
		}
	}
}
