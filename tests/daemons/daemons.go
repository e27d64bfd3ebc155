// Package daemons starts real container engines in a simulated host and loads
// images into them.
//
// The engines keep their usual sockets, folders and configuration files, which
// are the host's own. So docker, ctr, podman and gpuhook need no flag to reach
// them, and a test runs "gpuhook configure" before it starts one.
//
//	h := simtest.New(t, simhost.Options{Cgroups: simhost.V1, Layers: daemons.Containerd2})
//	daemons.WriteContainerdConfig(h, 3)
//	h.Sh("gpuhook configure containerd")
//	cri := daemons.StartContainerd(t, h)
//	pod := cri.RunPod(t, &runtimeapi.PodSandboxConfig{}, "gpuhook")
//	id := pod.Start(t, &runtimeapi.ContainerConfig{Envs: daemons.Env("NVIDIA_VISIBLE_DEVICES=0")})
//	out := cri.Sh(t, id, "ls /dev/nvidia*")
package daemons

import (
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/tests/assets"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

// The Layers of a host, for each release of an engine.
var (
	Docker20    = []*assets.Asset{assets.DockerOld, assets.Containerd}
	Docker26    = []*assets.Asset{assets.DockerCurrent, assets.DockerClient, assets.Buildx, assets.Containerd}
	DockerNext  = []*assets.Asset{assets.DockerNext, assets.Buildx, assets.ContainerdCurrent}
	Containerd1 = []*assets.Asset{assets.Containerd}
	Containerd2 = []*assets.Asset{assets.ContainerdCurrent}
	Podman4     = []*assets.Asset{assets.Podman}
	Podman5     = []*assets.Asset{assets.PodmanCurrent, assets.Podman}
)

// patience bounds every wait. It is long because suites share few cores.
const patience = 2 * time.Minute

// A Daemon is a running dockerd or containerd. It ends with the host at the latest.
type Daemon struct {
	*simhost.Process
}

// start starts a daemon, and returns once ready succeeds.
func start(t testing.TB, h *simtest.Host, c simhost.Cmd, ready func() error) Daemon {
	t.Helper()
	p := h.With(t).Start(c)
	deadline := time.After(patience)
	for {
		err := ready()
		if err == nil {
			return Daemon{p}
		}
		select {
		case <-p.Done():
			t.Fatalf("start %s: it has exited", c.Args[0])
		case <-deadline:
			t.Fatalf("start %s: %v", c.Args[0], err)
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// Stop ends the daemon as its service would. It can then be started again, and keeps its images.
func (d Daemon) Stop(t testing.TB) {
	t.Helper()
	simtest.Check(t, d.Signal(unix.SIGTERM))
	select {
	case <-d.Done():
	case <-time.After(patience):
		t.Fatal("stop daemon: it ignores SIGTERM")
	}
}

// mountStorage gives an engine a tmpfs, since the host's /var is an overlay and so cannot carry another.
func mountStorage(h *simtest.Host, dir string) {
	h.Sh("mkdir -p " + dir + "; mountpoint -q " + dir + " || mount -t tmpfs -o mode=711 tmpfs " + dir)
}
