package driver

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/gpuhook/gpuhook/nvml"
)

func TestLibraryOfAnotherDriverRefusesThoseWhoNeedIt(t *testing.T) {
	const lib32 = "/usr/lib32"
	upgraded := func(stems ...string) func(layout, *Host) {
		return func(l layout, _ *Host) {
			for _, stem := range stems {
				l.remove(triplet + "/" + stem + ".so." + running)
				l.library(triplet+"/"+stem+".so."+other, stem+".so.1")
			}
		}
	}
	requests := []string{utility, compute, video, graphics, display, ngx, "compute,compat32", "graphics,compat32"}
	for _, tc := range []struct {
		name    string
		prepare func(layout, *Host)
		refused []string
	}{
		{"libcuda", upgraded("libcuda"), []string{compute, video, "compute,compat32"}},
		{"a library that libcuda opens", upgraded("libnvidia-ptxjitcompiler"), []string{compute, video, "compute,compat32"}},
		{"the encoder", upgraded("libnvidia-encode"), []string{video}},
		{"a part of GL", upgraded("libnvidia-glcore"), []string{graphics, display, "graphics,compat32"}},
		{"half unpacked", func(l layout, _ *Host) { l.write(triplet+"/libnvcuvid.so."+other, "") }, []string{video}},
		{"a library that another is linked against", func(l layout, h *Host) {
			l.library(triplet+"/libnvidia-ngx.so."+running, "libnvidia-ngx.so.1", "libnvidia-gpucomp.so."+running)
			upgraded("libnvidia-gpucomp")(l, h)
		}, []string{ngx}},
		{"an administrator's library", func(l layout, h *Host) {
			h.Extra = []Entry{{Capability: ngx, Libraries: []string{"libnvidia-api"}}}
			upgraded("libnvidia-api")(l, h)
		}, []string{ngx}},
		{"only the 32-bit build", func(l layout, _ *Host) { l.library32(lib32+"/libcuda.so."+other, "libcuda.so.1") }, []string{"compute,compat32"}},
		{"only the native build", func(l layout, h *Host) {
			l.library32(lib32+"/libcuda.so."+running, "libcuda.so.1")
			upgraded("libcuda")(l, h)
		}, []string{compute, video, "compute,compat32"}},
		{"a second driver beside the running one", func(l layout, _ *Host) { l.core(triplet+"/nvidia/current", other) }, nil},
		{"leftovers and separate packages", upgraded("libnvidia-fatbinaryloader", "libnvidia-gpucomp", "libnvidia-nscq", "libnvidia-gtk3", "libnvidia-cfg"), nil},
	} {
		t.Run(tc.name, func(t *testing.T) {
			l := newDriverLayout(t)
			h := l.host()
			tc.prepare(l, &h)
			d := l.find(h)
			for _, request := range requests {
				err := d.CheckVersions(strings.Split(request, ","))
				if want := slices.Contains(tc.refused, request); errors.Is(err, nvml.ErrMismatch) != want || !want && err != nil {
					t.Errorf("%s: error is %v; want a mismatch: %v", request, err, want)
				} else if want {
					expectError(t, err, running, other, "reboot")
				}
			}
		})
	}
}

func TestNVMLOfAnotherDriverIsAMismatch(t *testing.T) {
	l := newLayout(t)
	l.library(triplet+"/libcuda.so."+running, "libcuda.so.1")
	l.library(triplet+"/libnvidia-ml.so."+other, "libnvidia-ml.so.1")
	_, err := l.host().Find()
	expectError(t, err, "libnvidia-ml", running, other)
	if !errors.Is(err, nvml.ErrMismatch) {
		t.Errorf("error is %v; want a mismatch", err)
	}
}

func TestOlderLibraryRefusesOnlyIfItIsLibcuda(t *testing.T) {
	const older = "535.54.03"
	l := newDriverLayout(t)
	l.library(triplet+"/libnvidia-opencl.so."+older, "libnvidia-opencl.so.1")
	l.library(triplet+"/libnvcuvid.so."+older, "libnvcuvid.so.1")
	l.library32("/usr/lib/i386-linux-gnu/libcuda.so."+older, "libcuda.so.1")
	d := l.find(l.host())
	l.check(d.CheckVersions([]string{compute, video, compat32}))
	_, skipped := d.Select([]string{compute, video})
	l.expectSkip(skipped, "libnvidia-opencl", older, running, "warn")
	l.expectSkip(skipped, "libnvcuvid", older, running, "warn")

	l.remove(triplet + "/libcuda.so." + running)
	l.library(triplet+"/libcuda.so."+older, "libcuda.so.1")
	expectError(t, l.find(l.host()).CheckVersions([]string{compute}), "libcuda", older, running)
}
