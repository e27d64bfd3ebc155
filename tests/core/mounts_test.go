package core

import (
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

func TestUsrLocalIsTheContainersOwn(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	const script = `chown -R 1000 /usr/local; chmod -R g+w /usr/local; echo mine >/usr/local/include/nvtx3/nvToolsExt.h; touch /usr/local/nvidia/lib64/mine
		grep ' /usr' /proc/mounts || true; cat /usr/local/include/nvtx3/nvToolsExt.h`
	for name, options := range map[string]simhost.BundleOptions{"root": env(gpu0), "user namespace": {UserNamespace: true, Env: []string{gpu0}}} {
		eachImage(t, h, name, options, "", func(t *testing.T, b *simtest.Bundle, via simhost.Via) {
			equal(t, "mounts, and the header", b.Sh(via, script), "mine")
			equal(t, "after a restart", b.Sh(via, "cat /usr/local/include/nvtx3/nvToolsExt.h; ls "+usualLibs+"/mine; readlink -f "+usualLibs+"/libcuda.so"),
				"mine\n"+usualLibs+"/mine\n"+hostLibrary(t, ourLibs, "libcuda"))
			warned(t, b, via)
		})
	}
	eachImage(t, h, "with /dev as a volume", env(gpu0), "", func(t *testing.T, b *simtest.Bundle, via simhost.Via) {
		b.Spec.Mounts = b.Spec.Mounts[:1]
		bind(b, "/dev", "/dev")
		equal(t, "mounts, and the header", b.Sh(via, script), "mine")
	})
	eachImage(t, h, "the driver outlives it", env(gpu0), "", func(t *testing.T, b *simtest.Bundle, via simhost.Via) {
		equal(t, "libcuda", b.Sh(via, "rm -r /usr/local; "+loaded("libcuda.so.1")), hostLibrary(t, ourLibs, "libcuda"))
	})
}

func TestEveryDriverFileIsUnderUsrLocalNvidia(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	const script = `cd /.gpuhook; n=0; for f in $(find . ! -type d); do n=$((n+1)); [ $f -ef /usr/local/nvidia/$f ] || echo $f; done; test $n -gt 50`
	options := env(gpu0, "NVIDIA_DRIVER_CAPABILITIES=all")
	eachImage(t, h, "every capability", options, "", func(t *testing.T, b *simtest.Bundle, via simhost.Via) {
		equal(t, "missing", b.Sh(via, script), "")
		// The layer now stands for an image that was built with a GPU.
		b.Spec.Root.Readonly = true
		equal(t, "missing on a read-only root", b.Sh(via, script), "")
	})
	options.ReadOnlyMount = true
	built := h.NewBundle(env(options.Env...))
	built.Sh(viaHook, "true")
	eachImage(t, h, "such an image on a read-only mount", options, "cp -a "+built.Rootfs+"/. .", func(t *testing.T, b *simtest.Bundle, via simhost.Via) {
		equal(t, "missing", b.Sh(via, script), "")
	})
}

func TestLinksOfAnOlderDriverAreRemoved(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	const older = `cd usr/local/nvidia/lib64; ln -s /.gpuhook/lib64/libcuda.so.470.1.2 .; ln -s /opt/libown.so.470.1 .; cd - >/dev/null
		ln -s /.gpuhook/files/lib/firmware/nvidia/470.1.2 lib/firmware/nvidia/`
	eachImage(t, h, "built on another host", env(gpu0), "", func(t *testing.T, b *simtest.Bundle, via simhost.Via) {
		b.Sh(via, "true")
		h.With(t).Sh("cd " + b.Rootfs + "; " + older)
		equal(t, "left", b.Sh(via, "find /usr/local /lib/firmware/ -name '*470*'"), usualLibs+"/libown.so.470.1")
	})
}

func TestHeadersAreCompletedAndNeverReplaced(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	const dir = "usr/local/include/nvtx3"
	// The empty file is what a killed start can leave.
	eachImage(t, h, "some are there", env(gpu0), "mkdir -p "+dir+"; echo mine >"+dir+"/nvtx3.hpp; touch "+dir+"/nvToolsExtSync.h",
		func(t *testing.T, b *simtest.Bundle, via simhost.Via) {
			warned(t, b, via)
			equal(t, "files that differ", h.With(t).Sh("cd "+b.Rootfs+"/"+dir+"; diff -rq /usr/local/cuda/include/nvtx3 . | cut -d' ' -f4; cat nvtx3.hpp"), "./nvtx3.hpp\nmine")
		})
	const links = "mkdir -p " + dir + " usr/local/cuda/include/nvtx3; ln -s /data/nv.h " + dir + `/nvToolsExt.h
		cd usr/local/cuda/include/nvtx3; echo h | tee nvToolsExt.h >z.h; ln -s gone a.h`
	eachImage(t, h, "links to nothing", env(gpu0), links, func(t *testing.T, b *simtest.Bundle, via simhost.Via) {
		warned(t, b, via)
		equal(t, "the image's link, and a header", b.Sh(via, "cd /"+dir+"; readlink nvToolsExt.h; cat z.h"), "/data/nv.h\nh")
	})
	const secret = "mkdir -p opt/x/include/nvtx3; cd opt/x/include/nvtx3; echo h >nvToolsExt.h; ln -s /secret key.h; cd - >/dev/null; echo key >secret; chmod 600 secret"
	eachImage(t, h, "one that the user may not read", asApp(false, "CUDA_HOME=/opt/x"), secret, func(t *testing.T, b *simtest.Bundle, via simhost.Via) {
		contains(t, warned(t, b, via, "nvtx"), "permission denied")
		b.Sh(via, "test ! -e /"+dir+"/key.h")
	})
}

func TestProcMaskIsLeftOutWhereItWouldDoHarm(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		settings string
		masked   []string
		want     string
	}{
		"an engine's usual masks": {masked: []string{"/sys/firmware", "/proc/kcore"}, want: "masked"},
		"privileged":              {},
		"masks elsewhere":         {masked: []string{"/sys/firmware", "/process"}},
		"switched off":            {settings: "devices.mask-proc = false", masked: []string{"/proc/kcore"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := simtest.New(t, simhost.Options{})
			h.WriteConfig(c.settings)
			for _, via := range twoDoors {
				b := h.NewBundle(env(gpu0))
				b.Spec.Linux.MaskedPaths = c.masked
				// No module serves a container's own /proc here, so an earlier hook puts the directory there.
				b.Spec.Hooks = &specs.Hooks{Prestart: []specs.Hook{{Path: "/bin/sh", Env: []string{"PATH=/usr/bin:/bin"}, Args: []string{
					"sh", "-ec", `pid=$(sed -n 's/.*"pid": *\([0-9]*\).*/\1/p'); d=` + b.Rootfs + `/proc/driver
					nsenter -m -t $pid sh -ec "mount -t tmpfs tmpfs $d; cp -r /proc/driver/nvidia $d"`,
				}}}}
				got := b.Sh(via, "test -d /proc/driver/nvidia/gpus; if grep -q ' /proc/driver/nvidia' /proc/mounts; then echo masked; fi")
				equal(t, via.String(), strings.TrimSpace(got), c.want)
			}
		})
	}
}
