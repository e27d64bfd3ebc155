package explain

import (
	"regexp"
	"strings"
	"testing"

	"github.com/gpuhook/gpuhook/tests/assets"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

var (
	tried    = regexp.MustCompile(`trying file=(\S+)`)
	nextName = regexp.MustCompile(`find library=`)
)

// checkPicks asks glibc's loader in a running container where each search ends.
func checkPicks(t *testing.T, b *simtest.Bundle, via simhost.Via, answers ...answer) {
	t.Helper()
	for i, name := range []string{"libcuda.so.1", "libcuda.so", "libnvidia-ml.so.1"} {
		log := inside(t, b, via, "LD_DEBUG=libs LD_PRELOAD="+name+" LD_TRACE_LOADED_OBJECTS=1 /bin/true 2>&1")
		tries := tried.FindAllStringSubmatch(nextName.Split(log, 3)[1], -1)
		path, file := "", ""
		if !strings.Contains(log, "cannot open shared object file") {
			path = tries[len(tries)-1][1]
			file = strings.TrimSpace(inside(t, b, via, "readlink -f "+path))
		}
		for _, a := range answers {
			if pick := a.Loader[i]; pick.Name != name || pick.Path != path || pick.File != file {
				t.Errorf("for %s the loader opens %q, which is %q, but explain says:\n%s", name, path, file, a.text)
			}
		}
	}
}

func TestPicksAgreeWithTheLoader(t *testing.T) {
	t.Parallel()
	m := simtest.DefaultMachine(t)
	m.GPUs[1].Brand = 5 // GeForce, which the compat libraries do not support
	h := simtest.New(t, simhost.Options{Machine: &m})
	const (
		system, stubs, compat = "usr/lib/x86_64-linux-gnu", "usr/local/cuda/lib64/stubs", "usr/local/cuda/compat"
		someLibrary           = "cp lib/x86_64-linux-gnu/libgcc_s.so.1 "
		stub                  = "mkdir -p " + stubs + "; " + someLibrary + stubs + "/libcuda.so; ln -s libcuda.so " + stubs + "/libcuda.so.1; "
		shadowed              = "warning:library-shadowed"
	)
	withCompat := "mkdir -p usr/local/cuda-12.9/compat; ln -s cuda-12.9 usr/local/cuda; cp -a " +
		simtest.AssetDir(t, assets.CUDACompat) + "/cuda-compat/libcuda.so* " + compat + "; "
	arm := simtest.AssetDir(t, assets.ARM64Image) + "/lib/aarch64-linux-gnu/libgcc_s.so.1"
	for name, c := range map[string]struct {
		devices, path, script string
		readOnly              bool
		want, says            string
	}{
		"by the cache":         {devices: "0", says: "by the loader cache the host's " + simhost.DriverDir + "/libcuda.so." + m.DriverVersion},
		"a CUDA image's path":  {devices: "0", path: "/usr/local/nvidia/lib:/usr/local/nvidia/lib64", says: "by LD_LIBRARY_PATH"},
		"a read-only mount":    {devices: "0", readOnly: true, want: "warning:link", says: "/dev/gpuhook/lib64/libcuda.so.1"},
		"a stub first":         {devices: "0", path: "/" + stubs + ":" + ourLibs, script: stub, want: shadowed, says: "stub, which is only for linking (CUDA error 34)"},
		"a stub behind a link": {devices: "0", path: "/x", script: stub + "ln -s " + stubs + " x", want: shadowed, says: "CUDA error 34"},
		"a stub last":          {devices: "0", path: ourLibs + ":/" + stubs, script: stub, says: "the host's " + simhost.DriverDir},
		"an empty leftover":    {devices: "0", path: "/x", script: "mkdir x; : >x/libnvidia-ml.so.1", want: shadowed, says: "an empty leftover"},
		"a replaced leftover":  {devices: "0", path: "/" + system, script: ": >" + system + "/libcuda.so.1", says: "the host's " + simhost.DriverDir},
		"another architecture": {devices: "0", path: "/x", script: "mkdir x; cp " + arm + " x/libcuda.so.1", says: "the host's " + simhost.DriverDir},
		"the image's own":      {devices: "0", path: "/" + system, script: someLibrary + system + "/libcuda.so.1", want: shadowed, says: "the container's own copy"},
		"compat that fits":     {devices: "0", script: withCompat, says: "-> /usr/local/cuda-12.9/compat/libcuda.so.575.57.08 the image's compat copy"},
		"compat, passed over":  {devices: "1", script: withCompat, says: "whose brand is geforce"},
		"compat, forced":       {devices: "1", path: "/" + compat, script: withCompat, want: shadowed, says: "CUDA error 803 or 804"},

		"no driver, no file": {devices: "void", want: "note:no-request", says: "libcuda.so.1 not found"},
		"no driver, a stub":  {devices: "void", path: "/" + stubs, script: stub, want: "note:no-request", says: "CUDA error 34"},
		"no driver, a leftover": {
			devices: "void", script: ": >lib/x86_64-linux-gnu/libnvidia-ml.so.1", want: "note:no-request", says: "by the system folder -> /usr/lib/x86_64-linux-gnu/libnvidia-ml.so.1 an empty leftover",
		},
		"no driver, compat in the cache": {
			devices: "void", script: withCompat + "echo /" + compat + " >etc/ld.so.conf.d/cuda.conf; ldconfig -X -r .",
			want: "note:no-request", says: "/usr/local/cuda/compat/libcuda.so.1, by the loader cache",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := newBundle(t, h, simhost.BundleOptions{
				Env: []string{"NVIDIA_VISIBLE_DEVICES=" + c.devices, "LD_LIBRARY_PATH=" + c.path, "GPUHOOK_NVTX=off", "GPUHOOK_CACHE=off"}, ReadOnlyMount: c.readOnly,
			})
			h.With(t).Sh("cd " + b.Rootfs + "\n" + c.script)
			before := askBundle(t, h, b, viaHook).has(strings.Fields(c.want)...).says(c.says)
			b.Start(viaHook, "sleep", "600")
			checkPicks(t, b, viaHook, before, ask(t, h, "--container", b.ID).has(strings.Fields(c.want)...).says(c.says))
		})
	}
}
