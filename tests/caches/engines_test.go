package caches

import (
	"strings"
	"testing"

	"github.com/gpuhook/gpuhook/tests/daemons"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

func TestRootlessPodman(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{Driver: simhost.NoDriver, Layers: daemons.Podman4})
	h.WriteConfig(allowAll)
	daemons.SetUpPodman(t, h, simhost.UserID)
	user := func(args ...string) simhost.Result { return h.Run(simhost.Cmd{UID: simhost.UserID, Args: args}) }
	simtest.Check(t, user("gpuhook", "configure", "podman").Err())
	for _, c := range []struct{ user, finds string }{{"0", ""}, {"7", ""}, {"7", "k\n"}} {
		r := user("podman", "run", "--rm", "--user", c.user, "--annotation", namespaceKey+"=red", "-e", "GPUHOOK_CACHE=shared:a", daemons.Plain, "sh", "-ec", "cd ~/.triton/cache; ls; touch k")
		simtest.Check(t, r.Err())
		equal(t, "user "+c.user+" finds", r.Stdout, c.finds)
	}
	contains(t, user("gpuhook", "cache", "list").Stdout, " 2000._.a."+arch, " 100006._.a."+arch)
	refused(t, user(strings.Fields("gpuhook cache prune --max-size 0")...), 1, "run `podman unshare gpuhook cache prune`")
	simtest.Check(t, user(strings.Fields("podman unshare gpuhook cache prune")...).Err())
	equal(t, "what is left", h.Sh("cd /home/"+simhost.User+"/.local/share/gpuhook/caches; find caches trash"), "caches\ntrash\n")
}
