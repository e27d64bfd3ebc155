package core

import (
	"path"
	"strings"
	"testing"

	"github.com/gpuhook/gpuhook/tests/assets"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

// The host gets Debian's driver for another architecture, and that architecture's
// own loader and ldconfig, under emulation, judge what the hook wrote.
func TestLoaderCacheOfOtherArchitectures(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		driver, image         *assets.Asset
		triplet, loader, flag string
	}{
		"aarch64": {assets.ARM64Driver, assets.ARM64Image, "aarch64-linux-gnu", "/lib/ld-linux-aarch64.so.1", "AArch64"},
		"ppc64le": {assets.PPC64Driver, assets.PPC64Image, "powerpc64le-linux-gnu", "/lib64/ld64.so.2", "64bit"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := simtest.New(t, simhost.Options{Driver: simhost.NoDriver})
			root := simtest.AssetDir(t, c.driver)
			libcuda := strings.TrimSpace(h.Sh("cd " + root + "; find . -name 'libcuda.so.*.*'"))[1:]
			m := simtest.DefaultMachine(t)
			m.DriverVersion = strings.TrimPrefix(path.Base(libcuda), "libcuda.so.")
			h.SetMachine(m)
			h.WriteConfig("[driver]\nroot = '" + root + "'\nlibrary-dirs = ['" + path.Dir(libcuda) + "']")
			// The probe is native, so it is pointed at a native NVML.
			simtest.Check(t, h.WriteNVML("/opt/libnvidia-ml.so.1"))
			h.Sh("mv " + simhost.BinDir + "/gpuhook-nvml /opt")
			h.WriteFile(simhost.BinDir+"/gpuhook-nvml", "#!/bin/sh\nexec /opt/gpuhook-nvml \"$@\" --library /opt/libnvidia-ml.so.1\n", 0o755)

			for _, via := range twoDoors {
				b := h.NewBundle(simhost.BundleOptions{Image: c.image, Env: []string{gpu0}})
				h.Sh("cp " + simtest.AssetDir(t, assets.Emulators) + "/usr/bin/qemu-" + name + "-static " + b.Rootfs + "/qemu")
				run := func(via simhost.Via, args ...string) string {
					r := b.Run(via, append([]string{"/qemu"}, args...)...)
					simtest.Check(t, r.Err())
					return r.Stdout
				}
				run(plain, "/sbin/ldconfig")
				contains(t, run(via, "/sbin/ldconfig", "-p"), "libcuda.so.1 (libc6,"+c.flag+") => "+ourLibs, "libgcc_s.so.1 (libc6,"+c.flag+") => /lib/"+c.triplet)
				contains(t, run(via, c.loader, "--preload", "libcuda.so.1", "--list", "/bin/busybox"), "libcuda.so.1 => "+ourLibs, "libc.so.6 => /lib/"+c.triplet)
				equal(t, "for the linker", run(via, "/bin/busybox", "readlink", "/usr/lib/"+c.triplet+"/libcuda.so"), ourLibs+"/libcuda.so")
				refused(t, h.NewBundle(env(gpu0)), via, "architecture is amd64", name)
			}
		})
	}
}
