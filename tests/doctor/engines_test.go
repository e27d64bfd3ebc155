package doctor

import (
	"net"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/tests/assets"
	"github.com/gpuhook/gpuhook/tests/daemons"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

func TestDocker(t *testing.T) {
	t.Parallel()
	const config = "/etc/docker/daemon.json"
	h := newHost(t, simhost.Options{Layers: daemons.Docker26})
	h.WriteFile(config, "{,}", 0o644)
	asRoot(t, h).has("error:docker unseen:docker").says("malformed", "$ sudoedit "+config, "not running")
	h.WriteFile(config, `{"default-runtime": "nvidia", "runtimes": {"nvidia": {"path": "nvidia-container-runtime"}}}`, 0o644)
	asRoot(t, h).has("error:toolkit warning:docker unseen:docker").says("no container can start", "install gpuhook-nvidia-compat")
	h.Sh("cp /bin/true /usr/bin/nvidia-container-runtime")
	asRoot(t, h).has("warning:toolkit warning:docker warning:toolkit unseen:docker").says("still runs the toolkit's")
	h.Sh("ln -sf " + simhost.BinDir + "/gpuhook-runtime /usr/bin/nvidia-container-runtime")
	asRoot(t, h).has("unseen:docker")
	h.Sh("rm /usr/bin/nvidia-container-runtime " + config)

	d := daemons.StartDocker(t, h, daemons.DockerOptions{})
	reload := func(until string) {
		simtest.Check(t, d.Signal(unix.SIGHUP))
		h.Sh("until docker info | grep -q '" + until + "'; do sleep .05; done")
	}
	h.Sh("ln -s " + simhost.BinDir + "/gpuhook-prestart /usr/bin/nvidia-container-runtime-hook")
	asRoot(t, h).has("").says("--gpus runs gpuhook")
	h.Sh("rm /usr/bin/nvidia-container-runtime-hook")
	asRoot(t, h).has("warning:docker").says("not registered", "which Docker does not need").mend()
	asRoot(t, h).has("error:docker").says("has not loaded it $ sudo systemctl restart docker")
	reload("Runtimes:.*gpuhook")
	asRoot(t, h).has("").says("has loaded the runtime gpuhook; its default is runc", "docker uses the cgroup driver cgroupfs")
	h.Sh("gpuhook configure docker --set-as-default")
	asRoot(t, h).has("error:docker").says("still uses runc")
	reload("Default Runtime: gpuhook")
	asRoot(t, h).has("")

	examine(t, h, simhost.Cmd{UID: simhost.UserID}).has("unseen:docker").says("permission denied", "registered in "+config)
	h.Sh("mv /run/docker.sock /run/other.sock")
	examine(t, h, simhost.Cmd{Env: []string{"DOCKER_HOST=unix:///run/other.sock"}}).has("").says("has loaded")
	h.Sh("sed -i s#/usr/local/bin#/gone# " + config)
	asRoot(t, h).has("error:docker unseen:docker").says("/gone/gpuhook-runtime, which does not exist").mend()
	asRoot(t, h).has("unseen:docker")
}

func TestContainerd(t *testing.T) {
	t.Parallel()
	const config = "/etc/containerd/config.toml"
	for name, c := range map[string]struct {
		layers  []*assets.Asset
		version int
	}{"1": {daemons.Containerd1, 2}, "2": {daemons.Containerd2, 3}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := newHost(t, simhost.Options{Layers: c.layers})
			daemons.WriteContainerdConfig(h, c.version)
			d := daemons.StartContainerd(t, h)
			asRoot(t, h).has("warning:containerd").mend()
			asRoot(t, h).has("error:containerd").says("has not loaded it $ sudo systemctl restart containerd")
			d.Stop(t)
			asRoot(t, h).has("unseen:containerd").says("not running")
			d = daemons.StartContainerd(t, h)
			asRoot(t, h).has("").says("has loaded the runtime gpuhook", "containerd uses the cgroup driver cgroupfs")
			examine(t, h, simhost.Cmd{UID: simhost.UserID}).has("unseen:containerd").says("permission denied")
			d.Stop(t)

			good := h.ReadFile(config)
			plugin := map[int]string{2: "io.containerd.grpc.v1.cri", 3: "io.containerd.cri.v1.runtime"}[c.version]
			h.WriteFile(config, good+"\n[plugins.'"+plugin+"'.containerd.runtimes.runc.options]\nSystemdCgroup = true\n", 0o644)
			d = daemons.StartContainerd(t, h)
			asRoot(t, h).has("error:cgroup").says("uses the cgroup driver cgroupfs, but runc uses systemd").mend()
			if n := strings.Count(h.ReadFile(config), "SystemdCgroup = true"); n != 2 {
				t.Errorf("the fix leaves:\n%s", h.ReadFile(config))
			}
			d.Stop(t)

			h.WriteFile(config, "disabled_plugins = ['io.containerd.grpc.v1.cri']\n"+good, 0o644)
			h.Start(simhost.Cmd{Args: []string{"containerd", "--address", "/run/other.sock"}})
			h.Sh("until test -S /run/other.sock; do sleep .05; done")
			other := simhost.Cmd{Env: []string{"CONTAINERD_ADDRESS=/run/other.sock"}}
			examine(t, h, other).has("warning:containerd").says("disabled_plugins")
			h.WriteFile(config, good, 0o644)
			examine(t, h, other).has("error:containerd").says("has no CRI plugin")
		})
	}
}

func TestPodmanAndCRIO(t *testing.T) {
	t.Parallel()
	h := newHost(t, simhost.Options{Layers: daemons.Podman4})
	examine(t, h, simhost.Cmd{UID: simhost.UserID}).has("warning:podman").says("$ gpuhook configure podman\n")
	asRoot(t, h).has("warning:podman").mend()
	asRoot(t, h).has("").says("ok podman: gpuhook is registered")
	examine(t, h, simhost.Cmd{UID: simhost.UserID}).has("")

	h.WriteFile("/usr/share/containers/oci/hooks.d/oci-nvidia-hook.json",
		`{"version": "1.0.0", "hook": {"path": "/usr/bin/nvidia-container-toolkit"}, "when": {"always": true}, "stages": ["prestart"]}`, 0o644)
	h.Sh("cp /bin/true /usr/bin/nvidia-container-toolkit")
	asRoot(t, h).has("warning:toolkit warning:toolkit").says("still runs the toolkit's hook")
	h.Sh("rm /usr/bin/nvidia-container-toolkit")
	asRoot(t, h).has("error:toolkit").mend()
	asRoot(t, h).has("")

	h.Sh("sed -i s#/usr/local/bin#/gone# /etc/containers/oci/hooks.d/gpuhook.json")
	asRoot(t, h).has("error:podman").says("/gone/gpuhook-prestart, which does not exist").mend()
	asRoot(t, h).has("")

	h.Sh("gpuhook unconfigure podman; rm /usr/bin/podman; cp /bin/true /usr/bin/crio")
	asRoot(t, h).has("warning:crio unseen:crio").mend()
	asRoot(t, h).has("unseen:crio")
}

func TestOnlyLocalSocketsAndOnlyForSoLong(t *testing.T) {
	t.Parallel()
	h := newHost(t, simhost.Options{})
	listen := func(network, address string) (l net.Listener) {
		h.Do(func() (err error) {
			l, err = net.Listen(network, address)
			return err
		})
		t.Cleanup(func() { l.Close() })
		return l
	}

	// The port is in the simulated host's own network.
	port := listen("tcp", "127.0.0.1:0").(*net.TCPListener)
	address := "tcp://" + port.Addr().String()
	examine(t, h, simhost.Cmd{Env: []string{"DOCKER_HOST=" + address, "CONTAINERD_ADDRESS=" + address}}).
		says("DOCKER_HOST is not a local socket", "CONTAINERD_ADDRESS is not a local socket")
	simtest.Check(t, port.SetDeadline(time.Now().Add(50*time.Millisecond)))
	if conn, err := port.Accept(); err == nil {
		conn.Close()
		t.Error("doctor connected to a TCP port")
	}

	listen("unix", "/run/mute.sock")
	examine(t, h, simhost.Cmd{
		Args: []string{"--timeout", "4s"}, Timeout: 30 * time.Second, Env: []string{"DOCKER_HOST=unix:///run/mute.sock", "CONTAINERD_ADDRESS=/run/mute.sock"},
	}).says("error docker: its daemon does not answer in time", "error containerd: its daemon does not answer in time")
}
