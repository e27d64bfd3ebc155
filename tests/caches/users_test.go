package caches

import (
	"testing"

	"github.com/gpuhook/gpuhook/tests/assets"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

func TestUserThatRootBecomesCanUseTheSharedCache(t *testing.T) {
	t.Parallel()
	const (
		drop = "setpriv --reuid 1000 --regid 1000 --clear-groups sh -ec "
		dirs = "~/.triton/cache/k ~/.cache/torch_extensions/k /tmp/torchinductor_u/u /tmp/cuda/u"
	)
	for name, readOnly := range map[string]bool{"writable root": false, "read-only root": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := newHost(t)
			options := simhost.BundleOptions{Image: assets.DevImage, ReadOnlyRoot: readOnly, Env: []string{"CUDA_CACHE_PATH=/tmp/cuda"}}
			// A container that stays root has filled the cache of that name first.
			look(t, sharing(h, "a", options), hookAlone, "mkdir ~/.triton/cache/k ~/.cache/torch_extensions/k")
			dropping := func() *simtest.Bundle {
				b := sharing(h, "a", options)
				h.Sh("chown 1000:1000 " + b.Rootfs + "/home/u")
				return b
			}
			first := dropping()
			for range 2 {
				s := look(t, first, hookAlone, drop+"'for d in "+dirs+" ~/.cache/pip ~/.triton/dump; do mkdir -p $d; echo -n . >$d/f; done'")
				equal(t, "warnings", s.warnings, "")
			}
			equal(t, "in the next container", look(t, dropping(), hookAlone, drop+"'for d in "+dirs+"; do cat $d/f; done'").output, "....")
			equal(t, "caches", names(t, h), "a")
		})
	}
}

func TestCacheThatWasGivenToAnotherUserStaysPrivate(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	start := func(uid string) seen {
		b := sharing(h, "a", simhost.BundleOptions{Image: assets.DevImage})
		h.Sh("chown 1000:1000 " + b.Rootfs + "/home/u")
		return look(t, b, hookAlone, "[ $(stat -c %u ~) = "+uid+" ] || chown -R "+uid+" ~; setpriv --reuid "+uid+" mktemp -dp ~/.triton/cache")
	}
	equal(t, "warnings", start("1000").warnings+start("1001").warnings, "")
	contains(t, start("1000").warnings, "the triton cache is not shared: another container has given it to user 1001")
}
