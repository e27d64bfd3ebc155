package caches

import (
	"strings"
	"testing"

	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

const namespaceKey = "io.kubernetes.cri.sandbox-namespace"

// asPod puts a bundle where containerd's CRI does, with its annotation.
func asPod(h *simtest.Host, b *simtest.Bundle, namespace string) {
	b.Dir, b.Spec.Root.Path = "/run/task/k8s.io/"+b.ID, b.Rootfs
	b.Spec.Annotations[namespaceKey] = namespace
	h.Sh("mkdir -p " + b.Dir)
}

func TestTenantsAreApart(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	start := func(b *simtest.Bundle, id, want string) {
		t.Helper()
		s := look(t, b, hookAlone, "ls ~/.triton/cache; touch ~/.triton/cache/k")
		equal(t, "cache", s.ids, []string{id})
		equal(t, id+" holds", s.output, want)
	}
	start(plain(h, "a"), "0._.a."+arch, "")
	start(plain(h, "b"), "0._.b."+arch, "")
	start(sharing(h, "a", simhost.BundleOptions{UID: 1000}), "1000._.a."+arch, "")
	start(sharing(h, "a", simhost.BundleOptions{UserNamespace: true}), "100000._.a."+arch, "")
	start(sharing(h, "a", simhost.BundleOptions{UID: 100000}), "100000._.a."+arch, "k\n")
	for _, pod := range [][2]string{{"red", ""}, {"blue", ""}, {"red", "k\n"}} {
		b := plain(h, "a")
		asPod(h, b, pod[0])
		start(b, "0."+pod[0]+".a."+arch, pod[1])
	}

	podman := plain(h, "a")
	podman.Spec.Annotations = map[string]string{"io.container.manager": "libpod", namespaceKey: "red", "io.kubernetes.pod.namespace": "red"}
	start(podman, "0._.a."+arch, "k\n")

	// The shell tells the architecture. This one is only an ELF header, so busybox's own runs.
	foreign := plain(h, "a")
	h.Sh("cd " + foreign.Rootfs + "; mkdir own; ln -s /bin/busybox own/sh; rm bin/sh")
	h.WriteFile(foreign.Rootfs+"/bin/sh", "\x7fELF\x02\x01"+strings.Repeat("\x00", 12)+"\x15\x00", 0o644)
	foreign.Spec.Process.Env[0] = "PATH=/own:/bin:/usr/bin"
	start(foreign, "0._.a.ppc64le", "")
	h.WriteFile(foreign.Rootfs+"/lib/ld-musl-powerpc64le.so.1", "", 0o755)
	start(foreign, "0._.a.ppc64le-musl", "")

	refused(t, gpuhook(h, "remove a"), 1, "7 caches are named a", "0.red.a."+arch)
	equal(t, "remove", h.Sh("gpuhook cache remove 0.red.a."+arch+" b"), "Removed 0.red.a."+arch+"\nRemoved 0._.b."+arch+"\n")
	equal(t, "caches", names(t, h), "a a a a a a")
}

func TestFallsBackToAPrivateCache(t *testing.T) {
	t.Parallel()
	type prepare = func(*simtest.Host, *simtest.Bundle)
	config := func(text string) prepare { return func(h *simtest.Host, _ *simtest.Bundle) { h.WriteConfig(text) } }
	sh := func(script string) prepare {
		return func(h *simtest.Host, _ *simtest.Bundle) {
			h.Sh("mkdir -m 700 " + store + "; cd " + store + "; " + script)
		}
	}
	const pod = "only containerd vouches"
	for _, c := range []struct {
		name    string
		prepare prepare
		warning string
	}{
		{"no settings", config(""), "allow-shared does not permit"},
		{"another name", config("[cache]\nallow-shared = ['b', 'A']"), "allow-shared does not permit"},
		{"broken settings", config("[cache]\nallow-shared = 'true'"), "is neither true nor false"},
		{"CRI-O", func(_ *simtest.Host, b *simtest.Bundle) {
			b.Spec.Annotations = map[string]string{"io.container.manager": "cri-o", "io.kubernetes.pod.namespace": "red"}
		}, pod},
		{"a pod that claims to be Podman's", func(_ *simtest.Host, b *simtest.Bundle) {
			b.Spec.Annotations["io.container.manager"], b.Spec.Linux.CgroupsPath = "libpod", "/kubepods-"+b.ID
		}, pod},
		{"the kubelet's mounts", func(h *simtest.Host, b *simtest.Bundle) { volume(h, b, "/var/lib/kubelet/pods/1/volumes/v", "/v") }, pod},
		{"a namespace that is a path", func(h *simtest.Host, b *simtest.Bundle) { asPod(h, b, "../red") }, "cannot name a cache"},
		{"full disk", sh("mount -t tmpfs -o size=20m,mode=700 disk " + store + "; fallocate -l 19m " + store + "/lost+found"), "disk is full"},
		{"no inodes", sh("mount -t tmpfs -o nr_inodes=8,mode=700 disk " + store), "disk is full"},
		{"noexec", sh("mount -t tmpfs -o noexec,mode=700 disk " + store), "noexec mount"},
		{"read-only", sh("mount -t tmpfs -o ro,mode=700 disk " + store), "read-only mount"},
		{"open to others", sh("chmod 777 ."), "others can get at"},
		{"someone else's", sh("chown 5 ."), "others can get at"},
		{"other files", sh("mkdir trash; touch trash/thesis"), "holds other files"},
		{"newer layout", sh("echo 2 >layout"), "layout is version 2"},
		// These show only during the start, after the plan is made.
		{"a link for the cache", sh("echo 1 >layout; mkdir -m 700 caches; ln -s /etc caches/0._.a." + arch), "not a directory"},
		{"a link for a tool", sh("echo 1 >layout; mkdir -m 700 caches; d=caches/0._.a." + arch + "/tools; mkdir -p $d; ln -s /etc $d/vllm"), "not a directory"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			h := newHost(t)
			b := sharing(h, "a", simhost.BundleOptions{ReadOnlyRoot: true})
			c.prepare(h, b)
			s := look(t, b, shim, "for d in ~/.triton/cache ~/.cache/vllm ~/.cache/torch/kernels /tmp/torchinductor_u; do mkdir -p $d; touch $d/k; done")
			equal(t, "mounts", s.folders, map[string]string{})
			contains(t, s.warnings, `cache-not-shared: the cache "a" is private`, c.warning)
			contains(t, h.Syslog(), c.warning)
		})
	}
}

func TestNames(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.WriteConfig("[cache]\nallow-shared = ['b', 'Llama_3-8b']")
	equal(t, "cache", look(t, plain(h, "Llama_3-8b"), hookAlone, "").ids, []string{"0._.Llama_3-8b." + arch})
	h.WriteConfig(allowAll)
	for _, name := range []string{"", "../a", "a.b", "-a", strings.Repeat("a", 64)} {
		refused(t, plain(h, name).Run(shim), 1, "NAME in shared:NAME is 1 to 63 letters")
	}
	equal(t, "caches", names(t, h), "Llama_3-8b")
}

// A rootless engine is root in a namespace of its own, and runs the shim there.
func TestRootlessEngineHasItsOwnStore(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.WriteConfig(allowAll + `folder = "/var/tmp/roots"`)
	const data = "/home/" + simhost.User + "/data"
	b := sharing(h, "a", simhost.BundleOptions{Rootless: true})
	b.Spec.Linux.UIDMappings[0].HostID, b.Spec.Linux.GIDMappings[0].HostID = 0, 0
	b.Spec.Process.Args = []string{"sh", "-ec", "cd ~/.triton/cache; mkdir -p a/b c; touch a/b/k c/k; chmod 0 a/b a; chmod 500 c"}
	simtest.Check(t, b.WriteSpec(shim))
	run := b.Command(simhost.Via{Door: simhost.Shim}, "--root", "/run/user/2000/runc", "run", "--bundle", b.Dir, b.ID)
	run.Args = append([]string{"unshare", "--map-root-user", "--mount", simhost.BinDir + "/gpuhook-runtime"}, run.Args[1:]...)
	run.Env = append(run.Env, "XDG_DATA_HOME="+data)
	simtest.Check(t, h.Run(run).Err())

	asUser := func(script string) string {
		r := h.Run(simhost.Cmd{UID: simhost.UserID, Env: []string{"XDG_DATA_HOME=" + data}, Args: []string{"sh", "-ec", script}})
		simtest.Check(t, r.Err())
		return r.Stdout
	}
	contains(t, asUser("gpuhook cache list --json"), `"id": "2000._.a.`+arch, `"partial": true`, `"store": "`+data+`/gpuhook/caches"`)
	equal(t, "root's caches", names(t, h), "")
	equal(t, "what is left", asUser("gpuhook cache remove a >/dev/null; cd $XDG_DATA_HOME/gpuhook/caches; find caches trash"), "caches\ntrash\n")
}
