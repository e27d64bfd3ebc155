package daemons

import (
	"testing"

	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

// podmanConfig needs no network, systemd, cgroup controller or raised limit.
const podmanConfig = `[containers]
netns = "none"
pids_limit = 0
default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
`

// SetUpPodman makes Podman work for uid, which is 0 or simhost.UserID, and loads
// Plain and the images into that user's storage. The default runtime is runc.
// It writes /etc/containers/containers.conf, and leaves the drop-ins alone.
func SetUpPodman(t testing.TB, h *simtest.Host, uid int, images ...Image) {
	t.Helper()
	h = h.With(t)
	mountStorage(h, "/var/lib/containers")
	h.WriteFile("/etc/containers/containers.conf", podmanConfig, 0o644)
	h.WriteFile("/etc/containers/storage.conf",
		"[storage]\ndriver = 'overlay'\nrunroot = '/run/containers/storage'\ngraphroot = '/var/lib/containers/storage'\n", 0o644)
	load(t, h, simhost.Cmd{UID: uid, Args: []string{"podman", "load", "--quiet"}}, images)
}
