package core

import (
	"strings"
	"testing"

	"github.com/gpuhook/gpuhook/tests/assets"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

// Each test here is a failure that users reported. It first shows that failure under plain runc.

const compileNVTX = `cat >/tmp/a.c <<'C'
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
int main(void) { nvtxRangePushA("x"); nvtxRangePop(); printf("NVTX %d\n", NVTX_VERSION); }
C
gcc /tmp/a.c -o /tmp/a; /tmp/a`

func failsPlain(t *testing.T, b *simtest.Bundle, script, want string) {
	t.Helper()
	r := b.Run(plain, "sh", "-ec", script)
	if r.ExitCode == 0 || !strings.Contains(r.Stderr, want) {
		t.Errorf("under plain runc, want a failure with %q, got %s", want, r)
	}
}

func TestNVTXCompilesWithNoFlags(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		driver simhost.Driver
		env    []string
	}{
		"CUDA image":          {simhost.SimulatedNVML, cudaImageEnv()},
		"no driver, on":       {simhost.NoDriver, []string{"GPUHOOK_NVTX=on"}},
		"no driver, optional": {simhost.NoDriver, cudaImageEnv("GPUHOOK_OPTIONAL=1")},
	} {
		t.Run(name, func(t *testing.T) {
			h := simtest.New(t, simhost.Options{Driver: c.driver})
			options := simhost.BundleOptions{Image: assets.DevImage, Env: c.env}
			failsPlain(t, h.NewBundle(options), compileNVTX, "nvtx3/nvToolsExt.h: No such file or directory")
			simtest.Each(t, simtest.Doors(), func(t *testing.T, via simhost.Via) {
				equal(t, "program", h.With(t).NewBundle(options).Sh(via, compileNVTX), "NVTX 3")
			})
		})
	}
}

func TestMissingGPUStopsTheStart(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	options := env(cudaImageEnv("NVIDIA_VISIBLE_DEVICES=7")...)
	equal(t, "plain runc starts with no GPU", h.NewBundle(options).Sh(plain, listNodes+"; echo started"), "started")
	want := []string{`"7" is an unknown device`}
	for i, gpu := range simtest.DefaultMachine(t).GPUs {
		want = append(want, string(rune('0'+i))+" "+gpu.UUID+" ("+gpu.Name+")")
	}
	simtest.Each(t, simtest.Doors(), func(t *testing.T, via simhost.Via) {
		refused(t, h.With(t).NewBundle(options), via, want...)
		contains(t, h.Syslog(), want...)
	})
}

func TestHiddenGPUsGetAWarning(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	gpus := simtest.DefaultMachine(t).GPUs
	simtest.Each(t, twoDoors, func(t *testing.T, via simhost.Via) {
		bundle := func(value string) *simtest.Bundle {
			return h.With(t).NewBundle(env("NVIDIA_VISIBLE_DEVICES=2", "CUDA_VISIBLE_DEVICES="+value))
		}
		for _, value := range []string{"2", "", "-1", "1,0", gpus[0].UUID} {
			contains(t, warned(t, bundle(value), via, "cuda-visible-devices"), "CUDA_ERROR_NO_DEVICE")
		}
		for _, value := range []string{"0", "0,5", gpus[2].UUID, gpus[2].UUID[:12]} {
			warned(t, bundle(value), via)
		}
	})
}

func TestComputeAloneBringsNVML(t *testing.T) {
	t.Parallel()
	const script = `python3 -c 'import ctypes; ctypes.CDLL("libnvidia-ml.so.1").nvmlInit_v2; ctypes.CDLL("libcuda.so.1").cuInit'
ldconfig -p | grep -E 'lib(cuda|nvidia-ml)\.so\.1' | awk '{print $NF}' | sort
echo 'int cuDriverGetVersion(int *); int main(void) { int v = 0; cuDriverGetVersion(&v); return v != 12020; }' >/tmp/a.c
gcc /tmp/a.c -lcuda -o /tmp/a; /tmp/a; command -v nvidia-smi || true`
	h := simtest.New(t, simhost.Options{})
	options := simhost.BundleOptions{Image: assets.DevImage, Env: []string{gpu0, "NVIDIA_DRIVER_CAPABILITIES=compute"}}
	failsPlain(t, h.NewBundle(options), script, "libnvidia-ml.so.1: cannot open shared object file")
	simtest.Each(t, simtest.Doors(), func(t *testing.T, via simhost.Via) {
		equal(t, "listed", h.With(t).NewBundle(options).Sh(via, script), ourLibs+"/libcuda.so.1\n"+ourLibs+"/libnvidia-ml.so.1")
	})
}

func TestForeignImageIsRefusedUnchanged(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	options := simhost.BundleOptions{Image: assets.ARM64Image, Env: cudaImageEnv()}
	control := h.NewBundle(options)
	if r := control.Run(plain, "true"); strings.Contains(r.Stderr, "arm64") || strings.Contains(r.Stderr, "architecture") {
		t.Errorf("plain runc names the architecture: %s", r)
	}
	simtest.Each(t, simtest.Doors(), func(t *testing.T, via simhost.Via) {
		b := h.With(t).NewBundle(options)
		refused(t, b, via, "architecture is arm64", "driver is for amd64")
		// The runtime's own mount points are all that a plain start leaves.
		for _, change := range b.Changes() {
			if !strings.Contains(strings.Join(control.Changes(), "\n")+"\n", change+"\n") {
				t.Errorf("%s was written", change)
			}
		}
	})
}

func TestKernelCacheCanBeWritten(t *testing.T) {
	t.Parallel()
	const script = `touch $XDG_CACHE_HOME/torch/kernels/k; stat -c %u $XDG_CACHE_HOME/torch/kernels`
	h := simtest.New(t, simhost.Options{})
	options := simhost.BundleOptions{UID: 1000, Env: []string{gpu0, "XDG_CACHE_HOME=/work/cache"}}
	failsPlain(t, h.NewBundle(options), script, "No such file or directory")
	simtest.Each(t, simtest.Doors(), func(t *testing.T, via simhost.Via) {
		equal(t, "owner", h.With(t).NewBundle(options).Sh(via, script), "1000")
	})
}

func TestDefaultCachesForAnyUser(t *testing.T) {
	t.Parallel()
	const script = `for d in .cache/torch/kernels .cache/torch_extensions .cache/numba .cache/vllm .cache/flashinfer \
	.cache/huggingface .nv/ComputeCache .triton/cache .cupy/kernel_cache .config/vllm; do
	mkdir -p ~/$d; cp /bin/busybox ~/$d/true; ~/$d/true
done; ! touch /etc/x 2>/dev/null && echo $HOME`
	h := simtest.New(t, simhost.Options{})
	options := simhost.BundleOptions{UID: 12345, ReadOnlyRoot: true, Env: []string{gpu0}}
	failsPlain(t, h.NewBundle(options), script, "Read-only file system")
	simtest.Each(t, simtest.Doors(), func(t *testing.T, via simhost.Via) {
		equal(t, "HOME", h.With(t).NewBundle(options).Sh(via, script), "/")
		writable := options
		writable.ReadOnlyRoot = false
		equal(t, "HOME on a writable root", h.With(t).NewBundle(writable).Sh(via, script), "/")
	})
}
