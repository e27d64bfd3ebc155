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
		"none yet":       {"", "libnvidia-opencl.so.1"},
		"a link of ours": {"mkdir -p etc/OpenCL/vendors; ln -s /dev/gpuhook/files/" + file + " " + file, "libnvidia-opencl.so.1"},
		"its own":        {"mkdir -p etc/OpenCL/vendors; echo own >" + file, "own"},
	} {
		eachImage(t, h, name, env(gpu0), c.script, func(t *testing.T, b *simtest.Bundle, via simhost.Via) {
			equal(t, "given", b.Sh(via, "cat /"+file+"; echo written >/"+file), c.want)
			equal(t, "in the image", h.With(t).ReadFile(b.Rootfs+"/"+file), "written")
		})
	}
}
