package packages

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/gpuhook/gpuhook/tests/daemons"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

var (
	namedContainer = regexp.MustCompile(`(?m)^  (\S+), ID `)
	suggestedLink  = regexp.MustCompile(`(?m)^  ln -s .*$`)
)

// expectNamed runs a script, which must name exactly these containers before
// gpuhook says anything else. It returns the commands that it suggests.
func (h host) expectNamed(script string, want ...string) (remedy string) {
	h.t.Helper()
	out := h.Sh("{ " + script + "; } 2>&1")
	before, _, _ := strings.Cut(out, "daemon.json")
	var got []string
	for _, match := range namedContainer.FindAllStringSubmatch(before, -1) {
		got = append(got, match[1])
	}
	if slices.Sort(got); !slices.Equal(got, want) || len(want) == 0 && strings.Contains(out, "running containers") {
		h.t.Errorf("%s names %q, want %q:\n%s", script, got, want, out)
	}
	return strings.Join(suggestedLink.FindAllString(out, -1), "\n")
}

// startDockerJobs leaves containers running under the shim, by each of its names, and under runc.
func (h host) startDockerJobs() {
	h.t.Helper()
	h.WriteFile("/etc/docker/daemon.json", `{"runtimes": {"flags": {"path": "gpuhook-runtime", "runtimeArgs": ["--debug"]}}}`, 0o644)
	h.Sh("gpuhook configure docker; nvidia-ctk runtime configure")
	daemons.StartDocker(h.t, h.Host, daemons.DockerOptions{})
	h.Sh(`run() { docker run -d --name "$@" ` + daemons.Plain + ` sleep inf; }
		run train --runtime gpuhook -e NVIDIA_VISIBLE_DEVICES=0; run web --runtime flags; run legacy --runtime nvidia
		run hooked --gpus all; docker run --name finished --runtime gpuhook ` + daemons.Plain + ` true`)
}

func TestRemovalNamesRunningContainers(t *testing.T) {
	t.Parallel()
	simtest.Each(t, formats, func(t *testing.T, f format) {
		h := newHost(t, daemons.Docker26...)
		h.Sh(f.setUp)
		packages := h.fetch(dist(t), f.main, f.compat)
		h.Sh(f.install + packages)
		h.startDockerJobs()

		// Installing over the same version runs the scripts as an upgrade does.
		h.expectNamed(strings.Replace(f.install, "rpm -U", "rpm -U --replacepkgs", 1) + packages)
		remedy := h.expectNamed(f.remove+"gpuhook-nvidia-compat", "legacy")
		h.fails("docker exec legacy true >&2", "nvidia-container-runtime")
		h.Sh("for c in train web hooked; do docker exec $c true; done")

		remedy += "\n" + h.expectNamed(f.remove+"gpuhook", "train", "web")
		h.fails("docker exec train true >&2", "gpuhook-runtime")
		h.Sh("docker exec hooked true")
		h.Sh(remedy + "\nfor c in train web legacy; do docker exec $c true; docker rm -f $c; done")
	})
}

func TestUninstallNamesRunningContainers(t *testing.T) {
	t.Parallel()
	h := newHost(t, daemons.DockerNext...)
	h.Sh("cd /opt; tar -xzf " + h.fetch(dist(t), "*-amd64.tar.gz") + "; NVIDIA_COMPAT=1 gpuhook-*/install.sh")
	h.startDockerJobs()
	h.expectNamed("for step in install uninstall; do PREFIX=/opt/other /opt/gpuhook-*/install.sh $step; done")
	// "make uninstall" runs this script.
	remedy := h.expectNamed("/opt/gpuhook-*/install.sh uninstall", "legacy", "train", "web")
	h.Sh(remedy + "\nfor c in train web legacy hooked; do docker exec $c true; done")
}

func TestRemovalNamesTheContainersOfOtherEngines(t *testing.T) {
	t.Parallel()
	h := host{simtest.New(t, simhost.Options{NoPrograms: true, Cgroups: simhost.V1, Layers: slices.Concat(daemons.Podman4, daemons.Containerd2)}), t}
	h.Sh(deb.setUp)
	h.Sh(deb.install + h.fetch(dist(t), deb.main))
	daemons.SetUpPodman(t, h.Host, 0)
	daemons.WriteContainerdConfig(h.Host, 3)
	h.Sh("gpuhook configure containerd")
	h.Sh(`podman --runtime /usr/bin/gpuhook-runtime run -d --name notebook ` + daemons.Plain + ` sleep inf; podman exec -d notebook sleep inf
		podman run -d --name other ` + daemons.Plain + ` sleep inf`)
	cri := daemons.StartContainerd(t, h.Host)
	for _, handler := range []string{"gpuhook", "runc"} {
		pod := cri.RunPod(t, &runtimeapi.PodSandboxConfig{Metadata: &runtimeapi.PodSandboxMetadata{Name: handler}}, handler)
		pod.Start(t, &runtimeapi.ContainerConfig{Metadata: &runtimeapi.ContainerMetadata{Name: "job"}})
	}
	h.expectNamed(deb.remove+"gpuhook", "default/gpuhook", "default/gpuhook/job", "notebook")
}
