package daemons

import (
	"testing"

	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

// DockerOptions adjust StartDocker.
type DockerOptions struct {
	// Flags and Env are added to dockerd's.
	Flags, Env []string
	// Images are loaded beside Plain.
	Images []Image
}

// StartDocker starts dockerd, which reads /etc/docker/daemon.json. It has no
// bridge, so a container's network holds only the loopback device.
func StartDocker(t testing.TB, h *simtest.Host, o DockerOptions) Daemon {
	t.Helper()
	h = h.With(t)
	mountStorage(h, "/var/lib/docker")
	args := []string{
		"dockerd", "--storage-driver=overlay2", "--log-level=warn",
		"--bridge=none", "--iptables=false", "--ip6tables=false", "--ip-forward=false", "--ip-masq=false", "--userland-proxy=false",
	}
	d := start(t, h, simhost.Cmd{Args: append(args, o.Flags...), Env: o.Env}, func() error {
		return h.Run(simhost.Cmd{Args: []string{"sh", "-ec", "test -S /run/docker.sock; docker version"}}).Err()
	})
	load(t, h, simhost.Cmd{Args: []string{"docker", "load"}}, o.Images)
	return d
}
