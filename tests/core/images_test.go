package core

import (
	"strings"
	"testing"

	"github.com/gpuhook/gpuhook/tests/assets"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

const systemDir = "usr/lib/x86_64-linux-gnu"

// eachImage runs check through both doors, on an image that a script has changed from inside its rootfs.
func eachImage(t *testing.T, h *simtest.Host, name string, options simhost.BundleOptions, script string, check func(*testing.T, *simtest.Bundle, simhost.Via)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		simtest.Each(t, twoDoors, func(t *testing.T, via simhost.Via) {
			b := h.With(t).NewBundle(options)
			h.With(t).Sh("cd " + b.Rootfs + "\n" + script)
			check(t, b, via)
		})
	})
}

func TestHostDriverWinsOverWhatTheImageHolds(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	old := "cp " + simhost.DriverDir + "/libcuda.so.1 " + systemDir + "/libcuda.so.470.1; "
	for name, script := range map[string]string{
		"an old driver":       old + "ldconfig -r .",
		"an empty file":       "touch " + systemDir + "/libcuda.so.1",
		"a dangling link":     "ln -s gone " + systemDir + "/libcuda.so.1",
		"the toolkit's trace": old + "ldconfig -r .; cd " + systemDir + "; : >libcuda.so.470.1; ln -s libcuda.so.1 libcuda.so",
		"no loader cache":     "rm etc/ld.so.cache",
		"an old-format cache": old + "ldconfig -r . -c old",
		"a combined cache":    old + "ldconfig -r . -c compat",
	} {
		eachImage(t, h, name, env(gpu0), script, func(t *testing.T, b *simtest.Bundle, via simhost.Via) {
			want := hostLibrary(t, ourLibs, "libcuda")
			// A package's script may run ldconfig at any time.
			got := b.Sh(via, loaded("libcuda.so.1")+loaded("libcuda.so")+"readlink -f /"+systemDir+"/libcuda.so; ldconfig 2>/dev/null; "+loaded("libcuda.so.1"))
			equal(t, "libcuda", got, strings.TrimSpace(strings.Repeat(want+"\n", 4)))
			warned(t, b, via)
		})
	}
}

func TestImageKeepsItsOwnLibraries(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	const others = "ldconfig -p | grep '=>' | grep -v " + ourLibs
	eachImage(t, h, "Debian", simhost.BundleOptions{Image: assets.DevImage, Env: []string{gpu0}}, "", func(t *testing.T, b *simtest.Bundle, via simhost.Via) {
		before := b.Sh(plain, others)
		equal(t, "other entries", b.Sh(via, others), strings.TrimSpace(before))
	})
}

func TestOccupiedFolderIsNeverHidden(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	h.WriteFile("/srv/volume/mine", "", 0o644)
	check := func(dir string) func(*testing.T, *simtest.Bundle, simhost.Via) {
		return func(t *testing.T, b *simtest.Bundle, via simhost.Via) {
			equal(t, "libcuda", b.Sh(via, "find /usr/local -name mine | wc -l; "+loaded("libcuda.so.1")+"readlink -f "+dir+"/libcuda.so.1"),
				"1\n"+hostLibrary(t, ourLibs, "libcuda")+"\n"+hostLibrary(t, ourLibs, "libcuda"))
			equal(t, "the volume", h.With(t).Sh("ls /srv/volume"), "mine")
		}
	}
	eachImage(t, h, "by the image", env(gpu0), "mkdir -p usr/local/nvidia; touch usr/local/nvidia/mine", check("/usr/local/gpuhook/lib64"))
	for destination, dir := range map[string]string{
		"/usr/local/nvidia": "/usr/local/gpuhook/lib64", "/usr/local/nvidia/x": "/usr/local/gpuhook/lib64", "/usr/local": ourLibs,
	} {
		eachImage(t, h, "by a volume at "+destination, env(gpu0), "", func(t *testing.T, b *simtest.Bundle, via simhost.Via) {
			bind(b, "/srv/volume", destination)
			check(dir)(t, b, via)
		})
	}
}

func TestHostDevAsAVolumeIsNotWritten(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	b := h.NewBundle(env(gpu0))
	b.Spec.Mounts = b.Spec.Mounts[:1]
	bind(b, "/dev", "/dev")
	got := b.Sh(viaHook, "test -s /usr/local/gpuhook/report.json; "+simhost.OpenScript("/dev/nvidia2")+"\n"+simhost.OpenScript("/dev/nvidia3"))
	equal(t, "GPUs", got, "allowed\ndenied")
	equal(t, "the host's /dev", h.Sh("ls /dev | grep gpuhook || true"), "")
}

func TestImageFamilies(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	libcuda := hostLibrary(t, ourLibs, "libcuda")

	eachImage(t, h, "RHEL's folders", env(gpu0), `mkdir -p usr/lib64; rm -f usr/lib64/ld-linux*; mv `+systemDir+`/*.so* usr/lib64; rm -r `+systemDir+` etc/debian_version
		[ -L lib64 ] || { rm -r lib64; ln -s usr/lib64 lib64; }; echo /usr/lib64 >etc/ld.so.conf.d/lib64.conf; ldconfig -r .`,
		func(t *testing.T, b *simtest.Bundle, via simhost.Via) {
			equal(t, "libcuda", b.Sh(via, loaded("libcuda.so.1")+"readlink -f /usr/lib64/libcuda.so; test ! -e /"+systemDir), libcuda+"\n"+libcuda)
			warned(t, b, via)
		})

	eachImage(t, h, "distroless", env(gpu0, "LD_TRACE_LOADED_OBJECTS=1", "LD_PRELOAD=libnvidia-ptxjitcompiler.so.1"),
		`cp bin/busybox app; rm -r usr/bin usr/sbin etc/ld.so.*`,
		func(t *testing.T, b *simtest.Bundle, via simhost.Via) {
			r := b.Run(via, "/app")
			contains(t, r.Stdout, "libnvidia-ptxjitcompiler.so.1 => "+ourLibs)
		})

	eachImage(t, h, "scratch", simhost.BundleOptions{Image: assets.BusyboxImage, Env: []string{gpu0}}, `cp bin/busybox busybox; rm -rf bin sbin usr etc lib lib64`,
		func(t *testing.T, b *simtest.Bundle, via simhost.Via) {
			r := b.Run(via, "/busybox", "cat", usualLibs+"/../../../../dev/gpuhook/report.json", "/dev/nvidia2")
			contains(t, r.Stdout+r.Stderr, `"warnings": []`, "No such device or address")
		})

	musl := "mkdir -p lib; cp -L " + simtest.AssetDir(t, assets.Musl) + "/lib/x86_64-linux-musl/libc.so lib/ld-musl-x86_64.so.1; "
	for name, c := range map[string]struct{ script, want string }{
		"musl":                  {musl, "/lib\n/usr/local/lib\n/usr/lib"},
		"musl with a path file": {musl + "echo /lib:/opt/x >etc/ld-musl-x86_64.path; mkdir -p lib64; cp lib/ld-musl* lib64/ld-linux-x86-64.so.2", "/lib\n/opt/x"},
	} {
		eachImage(t, h, name, simhost.BundleOptions{Image: assets.BusyboxImage, Env: []string{gpu0}}, c.script, func(t *testing.T, b *simtest.Bundle, via simhost.Via) {
			contains(t, warned(t, b, via, "musl"), "needs glibc")
			equal(t, "path file", b.Sh(via, "test ! -e /etc/ld.so.cache; cat /etc/ld-musl-x86_64.path"), ourLibs+"\n"+c.want)
			// musl's own loader must find what libcuda's neighbours need.
			contains(t, b.Sh(via, "LD_PRELOAD=libcuda.so.1 /lib/ld-musl-x86_64.so.1 --list /usr/local/nvidia/bin/nvidia-smi 2>&1 || true"), ourLibs+"/libcuda.so.1")
		})
	}
}

func TestDamagedLoaderCache(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	const damage = "echo junk >etc/ld.so.cache"
	eachImage(t, h, "links stand in", env(gpu0), damage, func(t *testing.T, b *simtest.Bundle, via simhost.Via) {
		warned(t, b, via, "loader-cache")
		equal(t, "cache and library", b.Sh(via, "cat /etc/ld.so.cache; "+loaded("libnvidia-nvvm.so.4")), "junk\n"+hostLibrary(t, ourLibs, "libnvidia-nvvm"))
	})
	eachImage(t, h, "nothing can stand in", simhost.BundleOptions{ReadOnlyMount: true, Env: []string{gpu0}}, damage, func(t *testing.T, b *simtest.Bundle, via simhost.Via) {
		r := b.Run(via, "true")
		contains(t, r.Stderr, "add /dev/gpuhook/lib64 to LD_LIBRARY_PATH")
		b.Spec.Process.Env = append(b.Spec.Process.Env, "LD_LIBRARY_PATH=/dev/gpuhook/lib64")
		equal(t, "libcuda", b.Sh(via, loaded("libcuda.so.1")), hostLibrary(t, "/dev/gpuhook/lib64", "libcuda"))
	})
}

func TestShadowingLibraryIsNamed(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	const stubs = "/usr/local/cuda/lib64/stubs"
	script := "mkdir -p ." + stubs + "; cp " + systemDir + "/libdl.so.2 ." + stubs + "/libcuda.so; ln -s libcuda.so ." + stubs + "/libcuda.so.1"
	eachImage(t, h, "a stub first", env(gpu0, "LD_LIBRARY_PATH="+stubs+":"+usualLibs), script, func(t *testing.T, b *simtest.Bundle, via simhost.Via) {
		contains(t, warned(t, b, via, "library-shadowed"), stubs+"/libcuda.so.1", "error 34")
		equal(t, "the real loader agrees", b.Sh(via, loaded("libcuda.so.1")), stubs+"/libcuda.so")
	})
	volume := "mkdir -p ../gke/lib64; cp " + hostLibrary(t, simhost.DriverDir, "libcuda") + " ../gke/lib64; ldconfig -n ../gke/lib64"
	eachImage(t, h, "the host's driver in a volume", env(cudaImageEnv(gpu0)...), volume, func(t *testing.T, b *simtest.Bundle, via simhost.Via) {
		bind(b, b.Dir+"/gke", "/usr/local/nvidia", "ro")
		warned(t, b, via)
		equal(t, "the real loader agrees", b.Sh(via, loaded("libcuda.so.1")), hostLibrary(t, usualLibs, "libcuda"))
	})
	eachImage(t, h, "a stub last", env(gpu0, "LD_LIBRARY_PATH=/"+systemDir+":"+stubs), script, func(t *testing.T, b *simtest.Bundle, via simhost.Via) {
		warned(t, b, via)
		equal(t, "the real loader agrees", b.Sh(via, loaded("libcuda.so.1")), hostLibrary(t, ourLibs, "libcuda"))
	})
}

func TestTritonFindsLibcudaWithoutLdconfig(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	const show = `echo "${TRITON_LIBCUDA_PATH-unset}"`
	equal(t, "with ldconfig", h.NewBundle(env(gpu0)).Sh(viaShim, show), "unset")
	for variable, want := range map[string]string{"A=1": ourLibs, "TRITON_LIBCUDA_PATH=/mine": "/mine"} {
		b := h.NewBundle(env(gpu0, variable))
		h.Sh("rm " + b.Rootfs + "/sbin/ldconfig")
		equal(t, variable, b.Sh(viaShim, show), want)
	}
}
