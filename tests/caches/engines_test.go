package caches

import (
	"strings"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/gpuhook/gpuhook/tests/daemons"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

const visit = "cd ~/.triton/cache; ls; touch k"

func TestContainerdVouchesForTheNamespace(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{Cgroups: simhost.V1, Driver: simhost.NoDriver, Layers: daemons.Containerd2})
	h.WriteConfig(allowAll + `folder = "/var/tmp/store"`)
	daemons.WriteContainerdConfig(h, 3)
	h.Sh("gpuhook configure containerd")
	cri := daemons.StartContainerd(t, h)
	claim := map[string]string{namespaceKey: "red"}
	for _, c := range []struct{ name, namespace, finds string }{{"p1", "red", ""}, {"p2", "blue", ""}, {"p3", "red", "k\n"}} {
		pod := cri.RunPod(t, &runtimeapi.PodSandboxConfig{
			Metadata: &runtimeapi.PodSandboxMetadata{Name: c.name, Uid: c.name, Namespace: c.namespace}, Annotations: claim,
		}, "gpuhook")
		id := pod.Start(t, &runtimeapi.ContainerConfig{Envs: daemons.Env("GPUHOOK_CACHE=shared:a"), Annotations: claim})
		equal(t, c.name+" finds", cri.Sh(t, id, visit), c.finds)
	}
	equal(t, "caches", h.Sh("gpuhook cache prune --max-size 0 >/dev/null; ls /var/tmp/store/caches"), "0.blue.a."+arch+"\n0.red.a."+arch+"\n")
}

func TestRootlessPodman(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{Driver: simhost.NoDriver, Layers: daemons.Podman4})
	h.WriteConfig(allowAll)
	daemons.SetUpPodman(t, h, simhost.UserID)
	user := func(args ...string) simhost.Result { return h.Run(simhost.Cmd{UID: simhost.UserID, Args: args}) }
	simtest.Check(t, user("gpuhook", "configure", "podman").Err())
	for _, c := range []struct{ user, finds string }{{"0", ""}, {"7", ""}, {"7", "k\n"}} {
		r := user("podman", "run", "--rm", "--user", c.user, "--annotation", namespaceKey+"=red", "-e", "GPUHOOK_CACHE=shared:a", daemons.Plain, "sh", "-ec", visit)
		simtest.Check(t, r.Err())
		equal(t, "user "+c.user+" finds", r.Stdout, c.finds)
	}
	contains(t, user("gpuhook", "cache", "list").Stdout, " 2000._.a."+arch, " 100006._.a."+arch)
	refused(t, user(strings.Fields("gpuhook cache prune --max-size 0")...), 1, "run `podman unshare gpuhook cache prune`")
	simtest.Check(t, user(strings.Fields("podman unshare gpuhook cache prune")...).Err())
	equal(t, "what is left", h.Sh("cd /home/"+simhost.User+"/.local/share/gpuhook/caches; find caches trash"), "caches\ntrash\n")
}
