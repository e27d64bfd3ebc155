package engines

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/gpuhook/gpuhook/tests/assets"
	"github.com/gpuhook/gpuhook/tests/daemons"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

// startContainerd starts containerd after "gpuhook configure containerd" with
// the flags. Its pause image asks for every GPU.
func (h *host) startContainerd(version int, flags string) *daemons.Containerd {
	const config = "/etc/containerd/config.toml"
	daemons.WriteContainerdConfig(h.Host, version)
	h.WriteFile(config, strings.Replace(h.ReadFile(config), plain, cuda, 1), 0o644)
	h.Sh("gpuhook configure containerd " + flags)
	return daemons.StartContainerd(h.t, h.Host, cudaImage)
}

func TestCtr(t *testing.T) {
	t.Parallel()
	releases := []release{{"1-v1", daemons.Containerd1, simhost.V1}, {"2-v2", daemons.Containerd2, simhost.V2}}
	simtest.Each(t, releases, func(t *testing.T, r release) {
		h := newHost(t, r)
		// From containerd 2.3, --gpus means CDI.
		h.generateCDI()
		h.startContainerd(2, "")
		count := 0
		h.run = func(flags []string, image string, command ...string) []string {
			count++
			return slices.Concat([]string{
				"ctr", "-n", daemons.Namespace, "run", "--rm", "--cpu-shares=0", "--mount=type=bind,options=rbind,dst=/every-gpu,src=" + nodesDir,
			}, flags, []string{image, fmt.Sprint("c", count)}, command)
		}
		const viaShim = "--runc-binary " + shim
		h.expectStarts(
			start{"", cuda, nothing},
			start{viaShim, plain, nothing},
			start{viaShim, cuda, all},
			start{viaShim + " --env NVIDIA_VISIBLE_DEVICES=1 --read-only", cuda, gpus(1)},
			start{"--gpus 0", plain, gpus(0)},
			start{"--gpus 1 --gpus 2", cuda, gpus(1, 2)},
			start{viaShim + " --gpus 1", plain, gpus(1)},
			start{viaShim + " --gpus 1", cuda, gpus(1)},
		)
		h.expectRefusal(viaShim + " --env NVIDIA_VISIBLE_DEVICES=7")
		h.expectRefusal("--gpus 7")
	})
}

// A podStart is a container in a pod of the handler, and what it should get.
type podStart struct {
	handler, image, env, cdi string
	want                     grant
}

func (s podStart) config() *runtimeapi.ContainerConfig {
	c := &runtimeapi.ContainerConfig{
		Image: &runtimeapi.ImageSpec{Image: s.image}, Envs: daemons.Env(strings.Fields(s.env)...),
		Mounts: []*runtimeapi.Mount{{HostPath: nodesDir, ContainerPath: "/every-gpu"}},
	}
	for _, id := range strings.Fields(s.cdi) {
		c.CDIDevices = append(c.CDIDevices, &runtimeapi.CDIDevice{Name: "nvidia.com/gpu=" + id})
	}
	return c
}

func TestCRI(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		release
		config         int
		asDefault, cdi bool
	}{
		{release{"1", daemons.Containerd1, simhost.V1}, 2, false, false},
		{release{"2", daemons.Containerd2, simhost.V1}, 2, false, true},
		{release{"2", daemons.Containerd2, simhost.V1}, 3, true, true},
	} {
		t.Run(fmt.Sprintf("%s,config=%d", c.release, c.config), func(t *testing.T) {
			t.Parallel()
			h := newHost(t, c.release)
			h.generateCDI()
			cri := h.startContainerd(c.config, fmt.Sprint("--set-as-default=", c.asDefault))
			pods := map[string]*daemons.Pod{}
			for _, handler := range []string{"", "runc", "gpuhook"} {
				pods[handler] = cri.RunPod(t, &runtimeapi.PodSandboxConfig{}, handler)
			}
			expectPods := func(starts ...podStart) {
				for _, s := range starts {
					h.step(fmt.Sprintf("handler=%s,%s,%s,cdi=%s", s.handler, filepath.Base(s.image), s.env, s.cdi), func(h *host) {
						h.expect(cri.Sh(h.t, pods[s.handler].Start(h.t, s.config()), h.survey()), s.want)
					})
				}
			}
			byDefault := nothing
			if c.asDefault {
				byDefault = all
			}
			expectPods(
				podStart{"gpuhook", plain, "", "", nothing},
				podStart{"gpuhook", cuda, "NVIDIA_VISIBLE_DEVICES=" + h.machine.GPUs[1].UUID, "", gpus(1)},
				podStart{"runc", cuda, "", "", nothing},
				podStart{"", cuda, "", "", byDefault},
			)
			h.step("pause", func(h *host) { h.expectUntouchedPause(pods["gpuhook"].ID) })
			h.step("refusal", func(h *host) {
				_, err := pods["gpuhook"].TryStart(h.t, podStart{image: plain, env: "NVIDIA_VISIBLE_DEVICES=7"}.config())
				h.expectReason(fmt.Sprint(err))
			})
			if !c.cdi {
				return
			}
			expectPods(
				podStart{"runc", cuda, "", "0 2", gpus(0, 2)},
				podStart{"gpuhook", cuda, "", "1", gpus(1)},
				podStart{"", plain, "NVIDIA_VISIBLE_DEVICES=all", "2", gpus(2)},
			)
			h.upgradeDriver()
			expectPods(podStart{"runc", cuda, "", "1", gpus(1)})
		})
	}
}

func (h *host) expectUntouchedPause(id string) {
	bundle := "/run/containerd/io.containerd.runtime.v2.task/" + daemons.Namespace + "/" + id
	config := h.ReadFile(bundle + "/config.json")
	if !strings.Contains(config, cudaImage.Env[0]) || strings.TrimSpace(h.ReadFile(bundle+"/runtime")) != shim {
		h.t.Fatalf("the pause container does not ask the shim for GPUs: %s", config)
	}
	if strings.Contains(config, "gpuhook-prestart") {
		h.t.Errorf("its spec is edited: %s", config)
	}
	seen := h.Sh("cd /proc/$(cat " + bundle + "/init.pid); cut -d' ' -f5 mountinfo; ls root/dev")
	if strings.Contains(seen, "nvidia") || strings.Contains(seen, "gpuhook") {
		h.t.Errorf("it has our mounts or nodes:\n%s", seen)
	}
}

func TestGoExample(t *testing.T) {
	t.Parallel()
	h := newHost(t, release{layers: daemons.Containerd2})
	checkout, err := assets.Checkout()
	simtest.Check(t, err)
	built := filepath.Join(t.TempDir(), "example")
	if out, err := exec.Command("go", "-C", checkout, "build", "-ldflags=-s -w", "-o", built, "./hook/specopts/example").CombinedOutput(); err != nil {
		t.Fatalf("build the example: %v\n%s", err, out)
	}
	// Not beside gpuhook's programs, and containerd is not configured.
	const example = "/opt/app/example"
	simtest.Check(t, h.CopyIn(built, example))
	daemons.WriteContainerdConfig(h.Host, 3)
	daemons.StartContainerd(t, h.Host, cudaImage)
	h.run = func(flags []string, image string, command ...string) []string {
		// The example mounts no volume, so the container makes the nodes itself.
		nodes := "mkdir /dev/made; ln -s /dev/made /every-gpu"
		for _, gpu := range h.machine.GPUs {
			nodes += fmt.Sprintf("; mknod /dev/made/nvidia%d c 195 %[1]d", gpu.Minor)
		}
		return slices.Concat([]string{example, "-namespace", daemons.Namespace}, flags, []string{image, "sh", "-ec", nodes + `; exec "$@"`, "sh"}, command)
	}
	h.expectStarts(
		start{"", plain, nothing},
		start{"", cuda, all},
		start{"-gpus 0,2", plain, gpus(0, 2)},
		start{"-gpus 1", cuda, gpus(1)},
		start{"-gpus=", cuda, gpus()},
	)
	h.expectRefusal("-gpus 7")

	h.Sh("mkdir /opt/gpuhook; mv " + simhost.BinDir + "/gpuhook* /opt/gpuhook")
	h.step("not installed", func(h *host) {
		if r := h.refused("-gpus 0"); !strings.Contains(r.Stderr, "install gpuhook") {
			h.t.Error(r)
		}
	})
	h.Sh("ln -s /opt/gpuhook/gpuhook-prestart /usr/sbin")
	h.step("only a link on PATH", func(h *host) { h.expectStarts(start{"-gpus 2", plain, gpus(2)}) })
}
