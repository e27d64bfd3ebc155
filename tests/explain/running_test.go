package explain

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/gpuhook/gpuhook/tests/daemons"
	"github.com/gpuhook/gpuhook/tests/simgpu"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

func pidOf(t *testing.T, b *simtest.Bundle, via simhost.Via) string {
	var state struct{ PID json.Number }
	simtest.Check(t, json.Unmarshal([]byte(b.Call(via, "state", b.ID).Stdout), &state))
	return state.PID.String()
}

func (a answer) admitted() (paths []string) {
	for _, n := range a.Nodes {
		if n.Admitted != nil && *n.Admitted {
			paths = append(paths, n.Path)
		}
	}
	return paths
}

func TestRunningContainer(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	start := func(t *testing.T, via simhost.Via, o simhost.BundleOptions) *simtest.Bundle {
		b := newBundle(t, h, o)
		b.Start(via, "sleep", "600")
		return b
	}
	for name, c := range map[string]struct {
		via simhost.Via
		o   simhost.BundleOptions
	}{
		"hook":           {via: viaHook},
		"shim and crun":  {simhost.Via{Door: simhost.Shim, Runtime: simhost.Crun}, simhost.BundleOptions{UID: 1234, ReadOnlyRoot: true}},
		"user namespace": {simhost.Via{Door: simhost.Shim, Runtime: simhost.RuncCurrent}, simhost.BundleOptions{UID: 5, UserNamespace: true}},
	} {
		t.Run("healthy, "+name, func(t *testing.T) {
			c.o.Env = []string{gpu0}
			b := newBundle(t, h, c.o)
			planned := askBundle(t, h, b, c.via)
			b.Start(c.via, "sleep", "600")
			a := ask(t, h, "--container", b.ID).has().says("was given 1 GPU", "devices 0 from NVIDIA_VISIBLE_DEVICES", "/usr/local/include/nvtx3")
			last := len(planned.Files) - 1 // The headers' source is not known later.
			if len(a.Files) != last+1 || !slices.Equal(a.Files[:last], planned.Files[:last]) || len(a.admitted()) != len(planned.Nodes) || len(a.Caches) != len(planned.Caches) ||
				!slices.Equal(a.Skipped, planned.Skipped) {
				t.Errorf("before the start:\n%s\nafter it:\n%s", planned.text, a.text)
			}
			if byPID := ask(t, h, "--pid", pidOf(t, b, c.via)); byPID.text != a.text {
				t.Errorf("by id:\n%s\nby pid:\n%s", a.text, byPID.text)
			}
		})
	}
	t.Run("warnings at the start", func(t *testing.T) {
		b := start(t, viaHook, env(gpu0, "CUDA_VISIBLE_DEVICES=3"))
		if a := ask(t, h, "--container", b.ID).has("warning:cuda-visible-devices").says("at its start: CUDA_VISIBLE"); len(a.Problems) != 1 || !a.Problems[0].AtStart {
			t.Errorf("got %v", a.Problems)
		}
	})
	t.Run("what changed since", func(t *testing.T) {
		b := newBundle(t, h, simhost.BundleOptions{Env: []string{gpu0, "HF_HOME=/hf"}, UID: 7})
		b.Start(viaHook, "env", "LD_LIBRARY_PATH=/late", "sleep", "600")
		pid := pidOf(t, b, viaHook)
		h.With(t).Sh("until grep -q /late /proc/" + pid + "/environ; do sleep .01; done; cd /proc/" + pid + "/root\n" +
			"mkdir late; : >late/libcuda.so.1; chmod 500 hf; touch hf/model; rm dev/nvidia-uvm")
		ask(t, h, "--container", b.ID).has("error:node-missing", "warning:cache-unwritable", "warning:library-shadowed").
			says("/dev/nvidia-uvm is not in the container", "/late/libcuda.so.1, by LD_LIBRARY_PATH an empty leftover")
	})
	t.Run("the loader's files are gone", func(t *testing.T) {
		b := start(t, viaHook, env(gpu0))
		inside(t, b, viaHook, "rm /etc/ld.so.conf.d/0-gpuhook.conf /usr/lib/*/libcuda.so* /usr/lib/*/libnvidia-ml.so*; ldconfig")
		checkPicks(t, b, viaHook, ask(t, h, "--container", b.ID).has("warning:library-lost"))
	})
	t.Run("gpuhook never ran", func(t *testing.T) {
		b := newBundle(t, h, env(gpu0))
		h.WriteFile(b.Rootfs+"/usr/local/gpuhook/report.json", `{"version": 1, "gpus": [{"uuid": "GPU-forged"}]}`, 0o644)
		b.Start(plain, "sleep", "600")
		ask(t, h, "--container", b.ID).has("error:not-prepared").says("was given no GPU", `NVIDIA_VISIBLE_DEVICES asks for "0"`, "libcuda.so.1 not found")
	})
	t.Run("a report that was tampered with", func(t *testing.T) {
		b := newBundle(t, h, env(gpu0))
		admin := []string{"CAP_SYS_ADMIN"}
		b.Spec.Process.Capabilities = &specs.LinuxCapabilities{Bounding: admin, Effective: admin, Permitted: admin}
		b.Start(viaHook, "sleep", "600")
		pid := pidOf(t, b, viaHook)
		inside(t, b, viaHook, "mount -o remount,rw /dev/gpuhook")
		write := func(content string) answer {
			h.With(t).WriteFile("/proc/"+pid+"/root/dev/gpuhook/report.json", content, 0o644)
			return ask(t, h, "--pid", pid)
		}
		write(`{"version": 1, "driverDir": "/etc"}`).has("warning:report")
		write(`{"version": 2}`).has("warning:report").says("version 2")
		write(strings.Repeat(" ", 2<<20)).has("warning:report").says("larger than the limit")
		write(`{"version": 1, "warnings": [{"code": "x", "message": "\u001b[2J\nerror"}]}`).has("warning:x").says(`\x1b[2J\nerror`)
	})
	t.Run("no bundle", func(t *testing.T) {
		b := start(t, viaShim, env(gpu0))
		h.With(t).Sh("rm " + b.Dir + "/config.json")
		ask(t, h, "--container", b.ID).has("note:unseen").says("was given 1 GPU", "the host's "+simhost.DriverDir)
	})
	t.Run("a grant, and no variable", func(t *testing.T) {
		b := newBundle(t, h, env("NVIDIA_VISIBLE_DEVICES=void"))
		b.Spec.Hooks = &specs.Hooks{CreateRuntime: []specs.Hook{{Path: simhost.BinDir + "/gpuhook-prestart", Args: []string{"gpuhook-prestart", "createRuntime", "--grant=2"}}}}
		b.Start(plain, "sleep", "600")
		ask(t, h, "--container", b.ID).has().says("devices 2 from the hook's --grant", "/dev/nvidia0")
	})
	t.Run("without root", func(t *testing.T) {
		theirs := start(t, viaHook, env(gpu0))
		if r := h.Run(simhost.Cmd{UID: simhost.UserID, Args: []string{"gpuhook", "explain", "--pid", pidOf(t, theirs, viaHook)}}); r.ExitCode != 1 || !strings.Contains(r.Stderr, "run as root") {
			t.Error(r)
		}
		own := start(t, viaShim, simhost.BundleOptions{Env: []string{gpu0}, Rootless: true})
		askAs(t, h, simhost.UserID, "--container", own.ID).has("note:unseen").says("was given 1 GPU", "device cgroup could not be checked")
	})
	t.Run("an id that is not whole", func(t *testing.T) {
		if r := h.Run(simhost.Cmd{Args: []string{"gpuhook", "explain", "--container", "c"}}); r.ExitCode != 1 || !strings.Contains(r.Stderr, "give more of the id") {
			t.Error(r)
		}
	})
}

func TestLostGPU(t *testing.T) {
	t.Parallel()
	simtest.Each(t, []simhost.Cgroups{simhost.V1, simhost.V2}, func(t *testing.T, cgroups simhost.Cgroups) {
		h := simtest.New(t, simhost.Options{Cgroups: cgroups})
		b := newBundle(t, h, env(gpu0))
		b.Start(viaHook, "sleep", "600")
		check := func(want ...string) {
			t.Helper()
			a := ask(t, h, "--container", b.ID).has(want...)
			if opens := inside(t, b, viaHook, simhost.OpenScript("/dev/nvidia2")); slices.Contains(a.admitted(), "/dev/nvidia2") != (opens == "allowed\n") {
				t.Errorf("an open is %s but explain says:\n%s", opens, a.text)
			}
		}
		check()
		if cgroups == simhost.V1 {
			h.Sh("echo 'c 195:2 rwm' >/sys/fs/cgroup/devices/" + b.ID + "/devices.deny")
		} else {
			// A second container in the cgroup puts its own filter there, as systemd does when it reloads.
			other := h.NewBundle(simhost.BundleOptions{})
			other.Spec.Linux.CgroupsPath = b.Spec.Linux.CgroupsPath
			other.Start(plain, "sleep", "600")
		}
		check("error:cgroup-denied")
	})
}

func TestHostChangedUnderAContainer(t *testing.T) {
	t.Parallel()
	m := simtest.DefaultMachine(t)
	h := simtest.New(t, simhost.Options{Machine: &m})
	b := newBundle(t, h, env(gpu0))
	b.Start(viaShim, "sleep", "600")

	m.GPUs[0].Fault.Code = simgpu.GPULost
	h.SetMachine(m)
	h.Sh("rm -r /run/gpuhook")
	if a := ask(t, h, "--container", b.ID).has("warning:restart-refused").says("has failed"); fmt.Sprint(a.admitted()) != "[/dev/nvidia2]" {
		t.Errorf("its node is not checked:\n%s", a.text)
	}

	m.GPUs[0].Fault.Code, m.DriverVersion = 0, "550.1.2"
	h.SetMachine(m)
	simtest.Check(t, h.WriteNVML(simhost.DriverDir+"/libnvidia-ml.so.550.1.2"))
	ask(t, h, "--container", b.ID).has("error:driver-changed").says("the host now runs 550.1.2")
}

func TestEngines(t *testing.T) {
	t.Parallel()
	healthy := func(t *testing.T, h *simtest.Host, names ...string) {
		t.Helper()
		for _, name := range names {
			ask(t, h, "--container", name).has("note:shm-small").says("was given 1 GPU", "devices 0 from NVIDIA_VISIBLE_DEVICES", "GPU 0; its cgroup admits it")
		}
	}
	t.Run("docker", func(t *testing.T) {
		t.Parallel()
		h := simtest.New(t, simhost.Options{Layers: daemons.Docker26})
		h.Sh("gpuhook configure docker")
		daemons.StartDocker(t, h, daemons.DockerOptions{})
		id := strings.TrimSpace(h.Sh("docker run -d --name trainer --runtime gpuhook -e " + gpu0 + " " + daemons.Plain))
		healthy(t, h, "trainer", id[:12])
		if r := h.Run(simhost.Cmd{UID: simhost.UserID, Args: []string{"gpuhook", "explain", "--container", "trainer"}}); r.ExitCode != 1 || !strings.HasSuffix(r.Stderr, "run as root to see all\n") {
			t.Error(r)
		}
		h.Sh("docker create --name idle " + daemons.Plain)
		if r := h.Run(simhost.Cmd{Args: []string{"gpuhook", "explain", "--container", "idle"}}); r.ExitCode != 1 || !strings.Contains(r.Stderr, "it is not running") {
			t.Error(r)
		}
	})
	t.Run("containerd", func(t *testing.T) {
		t.Parallel()
		h := simtest.New(t, simhost.Options{Cgroups: simhost.V1, Layers: daemons.Containerd2})
		daemons.WriteContainerdConfig(h, 3)
		h.Sh("gpuhook configure containerd")
		pod := daemons.StartContainerd(t, h).RunPod(t, &runtimeapi.PodSandboxConfig{}, "gpuhook")
		healthy(t, h, pod.Start(t, &runtimeapi.ContainerConfig{Envs: daemons.Env(gpu0)})[:13])
		ask(t, h, "--container", pod.ID).has("note:no-request").says("pause container")
		// Only containerd knows of a container whose state is elsewhere.
		h.Sh("ctr -n k8s.io run -d --null-io --runc-root /run/elsewhere --runc-binary gpuhook-runtime --env " + gpu0 + " " + daemons.Plain + " job")
		ask(t, h, "--container", "job").has("note:shm-small", "note:unseen").says("was given 1 GPU")
	})
	t.Run("podman", func(t *testing.T) {
		t.Parallel()
		h := simtest.New(t, simhost.Options{Layers: daemons.Podman4})
		daemons.SetUpPodman(t, h, 0)
		h.Sh("gpuhook configure podman")
		id := strings.TrimSpace(h.Sh("podman run -d --name trainer -e " + gpu0 + " " + daemons.Plain))
		healthy(t, h, "trainer", id[:12])

		daemons.SetUpPodman(t, h, simhost.UserID)
		simtest.Check(t, h.Run(simhost.Cmd{UID: simhost.UserID, Args: []string{"podman", "run", "-d", "--name", "mine", "-e", gpu0, daemons.Plain}}).Err())
		askAs(t, h, simhost.UserID, "--container", "mine").says("was given 1 GPU", "from NVIDIA_VISIBLE_DEVICES", "the host's "+simhost.DriverDir)
	})
}
