package core

import (
	"testing"

	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

// The tests here are of what images do today, with no gpuhook or under NVIDIA's hook.

func TestImageCanRegisterOpenCLItself(t *testing.T) {
	t.Parallel()
	const file = "etc/OpenCL/vendors/nvidia.icd"
	h := simtest.New(t, simhost.Options{})
	for name, c := range map[string]struct{ script, want string }{
		"none yet":          {"", "libnvidia-opencl.so.1"},
		"an empty leftover": {"mkdir -p etc/OpenCL/vendors; : >" + file, "libnvidia-opencl.so.1"},
		"its own":           {"mkdir -p etc/OpenCL/vendors; echo own >" + file, "own"},
	} {
		eachImage(t, h, name, env(gpu0), c.script, func(t *testing.T, b *simtest.Bundle, via simhost.Via) {
			equal(t, "given", b.Sh(via, "cat /etc/OpenCL/vendors/*.icd; echo written >/"+file), c.want)
			equal(t, "in the image", h.With(t).ReadFile(b.Rootfs+"/"+file), "written")
		})
	}
}

// Many entry points start as root and then become the application's user.
func TestCachesServeTheUserThatRootBecomes(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	const image = "install -d -o 1000 -g 1000 home/app ../v; install -d -m 1777 var/tmp"
	options := env(gpu0, allCaches, "HOME=/home/app", "HF_HOME=/v/hf", "NUMBA_CACHE_DIR=/var/tmp/numba")
	eachImage(t, h, "root that may switch", options, image, func(t *testing.T, b *simtest.Bundle, via simhost.Via) {
		bind(b, b.Dir+"/v", "/v")
		giveCapabilities(b, "CAP_DAC_OVERRIDE", "CAP_SETUID", "CAP_SETGID")
		b.Sh(via, "touch ~/.cache/torch/kernels/k /v/hf/k")
		b.Spec.Process.User.UID, b.Spec.Process.User.GID = 1000, 1000
		b.Spec.Process.Env = append(b.Spec.Process.Env, "GPUHOOK_CACHE=off")
		b.Sh(via, "mkdir ~/.cache/pip /v/hf/hub /var/tmp/numba/x")
	})
	eachImage(t, h, "root that may not", options, image, func(t *testing.T, b *simtest.Bundle, via simhost.Via) {
		bind(b, b.Dir+"/v", "/v")
		giveCapabilities(b, "CAP_DAC_OVERRIDE")
		// In a volume the hook has only the process's rights, so there the owner stays root.
		equal(t, "owners", b.Sh(via, "stat -c %u:%a ~/.cache /v/hf /var/tmp/numba"), "1000:755\n0:755\n0:1777")
	})
}

func giveCapabilities(b *simtest.Bundle, names ...string) {
	caps := b.Spec.Process.Capabilities
	caps.Bounding, caps.Permitted, caps.Effective = names, names, names
}

func TestScriptsFindLibrariesByTheirDebianPath(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	eachImage(t, h, "video and graphics", env(gpu0, "NVIDIA_DRIVER_CAPABILITIES=video,graphics"), "", func(t *testing.T, b *simtest.Bundle, via simhost.Via) {
		b.Sh(via, "cd /"+systemDir+"; stat -L libnvcuvid.so.1 libnvidia-encode.so.1 libGLX_nvidia.so.0 libEGL_nvidia.so.0; ln -s libnvcuvid.so.1 libnvcuvid.so")
	})
}

func TestLdconfigInTheContainerKeepsTheDriver(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	eachImage(t, h, "every capability", env(gpu0, "NVIDIA_DRIVER_CAPABILITIES=all"), "", func(t *testing.T, b *simtest.Bundle, via simhost.Via) {
		equal(t, "complaints, and the pick", b.Sh(via, "ldconfig 2>&1; "+loaded("libnvcuvid.so.1")), hostLibrary(t, ourLibs, "libnvcuvid"))
	})
}
