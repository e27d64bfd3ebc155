// Package configure tests "gpuhook configure" and "gpuhook unconfigure" as built.
package configure

import (
	"testing"

	"github.com/gpuhook/gpuhook/tests/assets"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

const (
	daemonJSON = "/etc/docker/daemon.json"
	configTOML = "/etc/containerd/config.toml"
	runtime    = simhost.BinDir + "/gpuhook-runtime"
)

type host struct {
	*simtest.Host
	plain *simhost.Host // returns errors, rather than failing the test
	t     *testing.T
}

// newHost starts a host where gpuhook's two neighbours only note their calls
// in /tmp/calls: the question here is what an engine makes of its settings.
func newHost(t *testing.T, layers ...*assets.Asset) host {
	t.Parallel()
	h := simtest.New(t, simhost.Options{Driver: simhost.NoDriver, NoNVTX: true, Layers: layers})
	h.WriteFile("/tmp/calls", "", 0o666)
	h.Sh("chmod 666 /tmp/calls; rm -f " + runtime + " " + simhost.BinDir + "/gpuhook-prestart")
	h.WriteFile(runtime, "#!/bin/sh\ncase \"$*\" in *create*) echo runtime >>/tmp/calls;; esac\nexec runc \"$@\"\n", 0o755)
	h.WriteFile(simhost.BinDir+"/gpuhook-prestart", "#!/bin/sh\necho hook \"$@\" >>/tmp/calls\n", 0o755)
	return host{h, h.Host, t}
}

// as runs a script that must succeed.
func (h host) as(uid int, script string) string {
	h.t.Helper()
	r := h.Run(simhost.Cmd{UID: uid, Args: []string{"sh", "-ec", script}})
	simtest.Check(h.t, r.Err())
	return r.Stdout
}

// snapshot describes everything that configure could touch.
func (h host) snapshot() string {
	h.t.Helper()
	return h.Sh(`set -- $(ls -d /etc/docker /etc/containerd /etc/containers /etc/crio /var/lib/gpuhook /home/*/.config/containers 2>/dev/null) /dev/null
		find "$@" -printf '%p %M %U:%G %l\n' -type f -exec cat {} \;`)
}

func (h host) expect(what, got, want string) {
	h.t.Helper()
	if got != want {
		h.t.Errorf("%s: got\n%s\nwant\n%s", what, got, want)
	}
}
