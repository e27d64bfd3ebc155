package hosts

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/gpuhook/gpuhook/tests/assets"
	"github.com/gpuhook/gpuhook/tests/daemons"
	"github.com/gpuhook/gpuhook/tests/simgpu"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

const (
	// listHostDev leaves out the times, which a directory's entries change.
	listHostDev = `find /dev -xdev -printf '%p %y %m %U:%G %l\n' | sort`
	channelDir  = "/dev/nvidia-caps-imex-channels"
)

// lackingNodes asks for a MIG instance and IMEX channels, whose nodes hostWithoutCapNodes lacks.
var lackingNodes = []string{"NVIDIA_VISIBLE_DEVICES=0:1", "NVIDIA_IMEX_CHANNELS=0,1,2,3,4,5,6,7"}

func hostWithoutCapNodes(t *testing.T, o simhost.Options) *host {
	t.Helper()
	h := newHost(t, o, func(m *simgpu.Machine) { m.GPUs[0], m.IMEXChannels = m.GPUs[0].WithMIG(2), 1 })
	h.Sh("rm -rf /dev/nvidia-caps /dev/char " + channelDir)
	return h
}

// expectSameDev checks that a refusal leaves the host's /dev as it was.
func (h *host) expectSameDev(what string, refuse func()) {
	h.t.Helper()
	h.Sh(listHostDev + " >/tmp/dev.before")
	refuse()
	h.expect("changes in /dev after "+what, h.Sh(listHostDev+" | diff /tmp/dev.before - || true"))
}

func TestRefusalLeavesNoNodes(t *testing.T) {
	t.Parallel()
	simtest.Each(t, append(simtest.Doors(), simhost.Via{Door: simhost.CreateContainer}), func(t *testing.T, via simhost.Via) {
		h := hostWithoutCapNodes(t, simhost.Options{})
		refuse := func(b *simtest.Bundle, cause string) {
			t.Helper()
			h.expectSameDev(cause, func() {
				if r := b.Run(via, "true"); r.ExitCode == 0 || !strings.Contains(r.RuntimeLog+r.HookStderr, cause) {
					t.Errorf("want a refusal with %q: %s", cause, r)
				}
			})
		}
		foreign := func(env ...string) *simtest.Bundle {
			return h.bundleWith(simhost.BundleOptions{Image: assets.ARM64Image, Env: append(env, lackingNodes...)}, "compute")
		}
		refuse(foreign(), "architecture is arm64")
		refuse(h.bundle("compute", lackingNodes[0], lackingNodes[1]+",5000"), "IMEX channel 5000")

		// The shim accepts this image, and then its hook does not.
		b := h.bundleWith(simhost.BundleOptions{ReadOnlyMount: true, Env: lackingNodes}, "compute")
		h.Sh("cd " + b.Rootfs + "; rm etc/ld.so.cache; mkdir -p etc/ld.so.cache/x")
		refuse(b, "the loader cannot be told")

		// This plan is accepted, and fails while it is applied.
		if via.Door != simhost.Shim {
			b = h.bundle("compute", lackingNodes...)
			b.Spec.Mounts = append(b.Spec.Mounts, specs.Mount{Destination: channelDir, Type: "bind", Source: "/opt", Options: []string{"bind", "ro"}})
			refuse(b, channelDir+": it leads into a volume")
		}

		// The host's own /dev fills up half way.
		h.Sh("mkdir " + channelDir + "; mount -t tmpfs -o nr_inodes=5 small " + channelDir)
		refuse(h.bundle("compute", lackingNodes...), "no space left on device")
		h.expect("the full directory", h.Sh("ls -A "+channelDir+"; umount "+channelDir+"; rmdir "+channelDir))

		// A container that does without the GPU needs no node either. This one cannot run its command.
		h.expectSameDev("an optional request", func() { foreign("GPUHOOK_OPTIONAL=1").Run(via, "true") })

		h.expect("an accepted container", h.bundle("utility", lackingNodes...).Sh(via, listNodes),
			"nvidia-caps-imex-channels/channel"+strings.Join(strings.Split("01234567", ""), " nvidia-caps-imex-channels/channel"),
			fmt.Sprintf("nvidia-caps/nvidia-cap%d nvidia-caps/nvidia-cap%d nvidia2 nvidiactl", simgpu.GPUInstanceMinor(2, 8), simgpu.ComputeInstanceMinor(2, 8, 0)))
		h.expect("its nodes on the host", h.Sh("find /dev/nvidia-caps* -type c | wc -l"), "10")
	})
}

// These containers get the host's own nodes, which must be there in time.
func TestNewNodesReachContainersThatBindThem(t *testing.T) {
	t.Parallel()
	simtest.Each(t, simtest.Doors(), func(t *testing.T, via simhost.Via) {
		h := hostWithoutCapNodes(t, simhost.Options{})
		const channel = "NVIDIA_IMEX_CHANNELS=3"
		const want = "nvidia-caps-imex-channels/channel3 " + computeNodes
		h.Sh("rm /dev/nvidia2 /dev/nvidia-uvm; mknod -m 666 /dev/nvidia-uvm c 1 0")
		b := h.bundleWith(simhost.BundleOptions{UserNamespace: true, Env: []string{channel}}, "compute")
		h.expect("in a user namespace", b.Sh(via, listNodes), want)

		h.Sh("rm " + channelDir + "/*")
		b = h.bundle("compute", channel)
		b.Spec.Mounts = append(b.Spec.Mounts, specs.Mount{Destination: channelDir, Type: "bind", Source: channelDir, Options: []string{"bind"}})
		h.expect("with the host's directory as a volume", b.Sh(via, listNodes), want)
	})
}

// The NRI plugin and a Go program never see the image, so it is their hook that refuses it.
func TestRefusalsUnderContainerd(t *testing.T) {
	t.Parallel()
	h := hostWithoutCapNodes(t, simhost.Options{Cgroups: simhost.V1, Layers: daemons.Containerd2})
	checkout, err := assets.Checkout()
	simtest.Check(t, err)
	built := filepath.Join(t.TempDir(), "example")
	if out, err := exec.Command("go", "-C", checkout, "build", "-ldflags=-s -w", "-o", built, "./hook/specopts/example").CombinedOutput(); err != nil {
		t.Fatalf("build the example: %v\n%s", err, out)
	}
	simtest.Check(t, h.CopyIn(built, "/opt/example"))
	foreign := daemons.Image{Name: "localhost/arm:1", Root: assets.ARM64Image, Env: lackingNodes}
	native := daemons.Image{Name: "localhost/native:1", Env: []string{"NVIDIA_VISIBLE_DEVICES=0"}}
	daemons.WriteContainerdConfig(h.Host, 3)
	cri := daemons.StartContainerd(t, h.Host, foreign, native)
	pod := cri.RunPod(t, &runtimeapi.PodSandboxConfig{}, "")

	viaGo := func(image daemons.Image) string {
		return h.Run(simhost.Cmd{Args: []string{"/opt/example", "-namespace", daemons.Namespace, image.Name, "true"}}).Stderr
	}
	viaNRI := func(image daemons.Image) string {
		_, err := pod.TryStart(t, &runtimeapi.ContainerConfig{Image: &runtimeapi.ImageSpec{Image: image.Name}})
		return fmt.Sprint(err)
	}
	h.expectSameDev("a Go program's container", func() { h.expectWords("the Go program's error", viaGo(foreign), "architecture is arm64") })

	h.Start(simhost.Cmd{Args: []string{"sh", "-c", "exec gpuhook nri 2>/tmp/nri.log"}})
	h.Sh("until grep -qs 'connected to NRI' /tmp/nri.log; do sleep 0.05; done")
	h.expectSameDev("a pod's container", func() { h.expectWords("the pod's error", viaNRI(foreign), "architecture is arm64") })

	h.upgrade("libcuda")
	h.expectWords("the Go program's error", viaGo(native), "libcuda", h.version, newer)
	h.expectWords("the pod's error", viaNRI(native), "libcuda", h.version, newer)
}

func TestFallbackKeepsTheRequestsWarnings(t *testing.T) {
	t.Parallel()
	h := debianHost(t, nil)
	env := []string{"GPUHOOK_OPTIONAL=1", "NVIDIA_IMEX_CHANNELS=all", "CUDA_VISIBLE_DEVICES=7"}
	const codes = `grep -o '"code": *"[^"]*"' ` + reportFile + ` | cut -d '"' -f 4`

	// The driver is planned, with a warning of its own, before the image's architecture rules it out.
	b := h.bundle("compute", env...)
	h.Sh("cd " + b.Rootfs + "; mv bin/sh bin/ash; cp " + simtest.AssetDir(t, assets.ARM64Image) + "/bin/busybox bin/sh")
	for _, via := range doors {
		r := b.Run(via, "ash", "-ec", codes)
		simtest.Check(t, r.Err())
		h.expect(via.String()+" with an image for arm64", r.Stdout, "request-ignored no-gpu")
	}

	h.Sh("mv /proc/driver/nvidia /proc/driver/unloaded")
	h.mockModprobe("exit 1")
	for _, via := range doors {
		h.expect(via.String()+" with no module", h.bundle("compute", env...).Sh(via, codes), "request-ignored no-gpu")
	}
}
