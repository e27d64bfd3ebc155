package core

import (
	"testing"

	"github.com/gpuhook/gpuhook/tests/assets"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

// The real compat libraries are 575.57.08, and their note lists branch 535 and the data-centre brands.
func TestForwardCompatibility(t *testing.T) {
	t.Parallel()
	const compat, geforce = "/usr/local/cuda/compat", 5
	libcuda := "." + compat + "/libcuda.so.575.57.08"
	for name, c := range map[string]struct {
		devices, settings, script string
		// below is the folder in compat that holds the libraries.
		below string
		wins  bool
	}{
		"newer and supported":      {devices: "0", wins: true},
		"without its soname links": {devices: "0", script: "find ." + compat + " -type l -delete", wins: true},
		"as NGC images keep them":  {devices: "0", script: "(cd ." + compat + "; mkdir real; mv lib* real; mv real lib.real)", below: "/lib.real", wins: true},
		"a GeForce card":           {devices: "1"},
		"one GeForce among them":   {devices: "0,1"},
		"switched off":             {devices: "0", settings: "driver.forward-compat = false"},
		"older than the host":      {devices: "0", script: "mv " + libcuda + " ." + compat + "/libcuda.so.535.54.03; ln -sf libcuda.so.535.54.03 ." + compat + "/libcuda.so.1"},
		"another branch":           {devices: "0", script: `sed -i -E 's/("driver": ?\[ ?)535/\1545/' ` + libcuda},
		"no note":                  {devices: "0", script: "sed -i s/.note.cuda.fwd_compat/.note.cuda.xxx_compat/ " + libcuda},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := simtest.DefaultMachine(t)
			m.GPUs[1].Brand = geforce
			h := simtest.New(t, simhost.Options{Machine: &m})
			h.WriteConfig(c.settings)
			b := h.NewBundle(env(cudaImageEnv("NVIDIA_VISIBLE_DEVICES=" + c.devices)...))
			// As some images do, this one lists the folder for ldconfig too.
			h.Sh("cd " + b.Rootfs + "; mkdir -p ." + compat + "; from=" + simtest.AssetDir(t, assets.CUDACompat) + "/cuda-compat\n" +
				"cp -a $from/libcuda.so* $from/libnvidia-ptxjit* ." + compat + "\n" + c.script + "\n" +
				"echo " + compat + " >etc/ld.so.conf.d/000_cuda.conf; ldconfig -X -r .")
			want := hostLibrary(t, ourLibs, "libcuda") + "\n" + hostLibrary(t, ourLibs, "libnvidia-ptxjitcompiler")
			if c.wins {
				want = compat + c.below + "/libcuda.so.575.57.08\n" + compat + c.below + "/libnvidia-ptxjitcompiler.so.575.57.08"
			}
			both := loaded("libcuda.so.1") + loaded("libnvidia-ptxjitcompiler.so.1")
			for _, via := range twoDoors {
				equal(t, "with the image's LD_LIBRARY_PATH", b.Sh(via, both), want)
				equal(t, "by the cache", b.Sh(via, "unset LD_LIBRARY_PATH; "+both), want)
				equal(t, "after ldconfig", b.Sh(via, "unset LD_LIBRARY_PATH; ldconfig 2>&1; "+both), want)
				equal(t, "NVML, and mounts from the image", b.Sh(via, loaded("libnvidia-ml.so.1")+"grep compat /proc/self/mountinfo | cut -d' ' -f4,5 | grep compat || true"),
					hostLibrary(t, ourLibs, "libnvidia-ml"))
			}
		})
	}
}
