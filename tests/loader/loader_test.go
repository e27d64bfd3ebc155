// Package loader tests the merged loader cache against glibc's own loader.
package loader

import (
	"maps"
	"regexp"
	"strings"
	"testing"

	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

const (
	nvml   = "libnvidia-ml.so.1"
	hwcaps = "/opt/lib/glibc-hwcaps/x86-64-v2"
)

// resolve returns the file that the loader picks for each name in the cache.
func resolve(b *simtest.Bundle, via simhost.Via) map[string]string {
	out := b.Sh(via, `for name in $(ldconfig -p | awk '/=>/ { print $1 }' | sort -u); do
		LD_DEBUG=libs LD_PRELOAD=$name LD_TRACE_LOADED_OBJECTS=1 /bin/true 2>&1 | grep -m1 -A2 "find library=$name " || true
	done`)
	found := map[string]string{}
	// Only what comes from the cache counts, not the default folders after it.
	pattern := regexp.MustCompile(`find library=(\S+) .*\n.*search cache=.*\n.*trying file=(\S+)`)
	for _, m := range pattern.FindAllStringSubmatch(out, -1) {
		found[m[1]] = m[2]
	}
	return found
}

func TestLoaderReadsTheMergedCache(t *testing.T) {
	simtest.Each(t, []string{"old", "new", "compat"}, func(t *testing.T, layout string) {
		h := simtest.New(t, simhost.Options{})
		b := h.NewBundle(simhost.BundleOptions{Env: []string{"NVIDIA_VISIBLE_DEVICES=0"}})
		// The image has a driver library and another of its own, each also in a
		// build for newer CPUs.
		h.Sh("cd " + b.Rootfs + "; mkdir -p ." + hwcaps + "; echo /opt/lib >etc/ld.so.conf.d/app.conf")
		for _, dir := range []string{"/opt/lib", hwcaps} {
			simtest.Check(t, h.WriteNVML(b.Rootfs+dir+"/"+nvml))
			h.Sh("cp " + b.Rootfs + "/lib/x86_64-linux-gnu/libgcc_s.so.1 " + b.Rootfs + dir)
		}
		b.Sh(simhost.Via{}, "ldconfig -c "+layout)
		before := resolve(b, simhost.Via{})
		// With the combined layout, glibc cannot read its own names of such builds.
		dir := hwcaps
		if layout == "compat" {
			dir = "/opt/lib"
		}
		if len(before) < 15 || before[nvml] != dir+"/"+nvml || before["libgcc_s.so.1"] != dir+"/libgcc_s.so.1" {
			t.Fatalf("without gpuhook: %v", before)
		}

		via := simhost.Via{Door: simhost.Prestart}
		after := resolve(b, via)
		for _, name := range []string{nvml, "libcuda.so.1"} {
			if want := "/.gpuhook/lib64/" + name; after[name] != want {
				t.Errorf("%s is %q, want %s", name, after[name], want)
			}
		}
		maps.DeleteFunc(after, func(_, path string) bool { return strings.HasPrefix(path, "/.gpuhook/") })
		if delete(before, nvml); !maps.Equal(after, before) {
			t.Errorf("other names:\n got %v\nwant %v", after, before)
		}

		const sum = "md5sum /etc/ld.so.cache"
		if first, second := b.Sh(via, sum), b.Sh(via, sum); first != second {
			t.Error("a restart changes the cache")
		}
	})
}
