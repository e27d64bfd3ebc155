package driver

import (
	"debug/elf"
	"errors"
	"os"
	"testing"

	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/nvml"
)

func coreFiles(dir string) []string {
	return []string{
		"library " + dir + "/libcuda.so.V libcuda.so.1 libcuda.so",
		"library " + dir + "/libnvidia-ml.so.V libnvidia-ml.so.1 libnvidia-ml.so",
	}
}

func TestFindsEachLayout(t *testing.T) {
	for _, tc := range []struct {
		name, dir string
		prepare   func(layout, *Host)
	}{
		{"Ubuntu", triplet, nil},
		{"Debian without its links", triplet + "/nvidia/tesla-535", nil},
		{"RHEL", "/usr/lib64", nil},
		{"Arch", "/usr/lib", nil},
		{"driver container", containerRoot + "/usr/lib64", nil},
		{"GKE", gkeRoot + "/lib64", nil},
		{"NixOS", "/nix/store/aaa-nvidia-x11/lib", func(l layout, _ *Host) {
			l.link("/run/opengl-driver", "/nix/store/bbb-graphics-drivers")
			l.link("/nix/store/bbb-graphics-drivers/lib/libcuda.so.1", "/nix/store/aaa-nvidia-x11/lib/libcuda.so."+running)
		}},
		{"ld.so.conf with no cache", "/opt/nvidia/lib", func(l layout, _ *Host) {
			l.write("/etc/ld.so.conf", "include ld.so.conf.d/*.conf\n")
			l.write("/etc/ld.so.conf.d/a.conf", "include /etc/ld.so.conf\n/opt/nvidia/lib\n")
		}},
		{"damaged cache", triplet, func(l layout, _ *Host) { l.write("/etc/ld.so.cache", "glibc-ld.so.cache1.1\xff\xff") }},
		{"root setting with absolute links", "/srv/driver/opt/files", func(l layout, h *Host) {
			h.Root = "/srv/driver"
			l.link("/srv/driver/usr/lib64", "/opt/files")
			l.core("/opt/files", running)
		}},
		{"library-dirs before the usual folders", "/opt/driver", func(l layout, h *Host) {
			h.LibraryDirs = []string{"/opt/driver"}
			l.core(triplet, running)
		}},
		{"driver container beside an older host driver", containerRoot + "/usr/lib64", func(l layout, _ *Host) {
			l.core(triplet, other)
		}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			l := newLayout(t)
			h := l.host()
			l.core(tc.dir, running)
			if tc.prepare != nil {
				tc.prepare(l, &h)
			}
			d := l.find(h)
			l.expect(d, compute, l.describe([]File{
				{Kind: model.Library, Source: l.root + tc.dir + "/libcuda.so.V", Soname: "libcuda.so.1", Aliases: []string{"libcuda.so"}},
				{Kind: model.Library, Source: l.root + tc.dir + "/libnvidia-ml.so.V", Soname: "libnvidia-ml.so.1", Aliases: []string{"libnvidia-ml.so"}},
			})...)
			if want := l.root + tc.dir + "/libnvidia-ml.so." + running; d.NVML != want || d.Platform != model.Linux || d.Version != running || d.Machine != elf.EM_X86_64 {
				t.Errorf("driver is %s %s %v with %s; want NVML %s", d.Platform, d.Version, d.Machine, d.NVML, want)
			}
		})
	}
}

func TestTakesTheRunningModulesVersion(t *testing.T) {
	l := newLayout(t)
	for flavour, version := range map[string]string{"current": other, "tesla-535": running} {
		l.core(triplet+"/nvidia/"+flavour, version)
		l.program("/usr/lib/nvidia/" + flavour + "/nvidia-smi")
	}
	l.link(triplet+"/libcuda.so.1", "/etc/alternatives/libcuda")
	l.link("/etc/alternatives/libcuda", triplet+"/nvidia/current/libcuda.so."+other)
	l.link("/usr/bin/nvidia-smi", "/usr/lib/nvidia/current/nvidia-smi")
	l.expect(l.find(l.host()), "compute,utility", append(coreFiles("T/nvidia/tesla-535"), "program /usr/lib/nvidia/tesla-535/nvidia-smi")...)
}

func TestAbsentOrBroken(t *testing.T) {
	for _, tc := range []struct {
		name    string
		prepare func(layout, *Host)
		is      error
		says    []string
	}{
		{"no library", func(layout, *Host) {}, ErrAbsent, []string{"no libnvidia-ml library", "library-dirs"}},
		{"only a stub and a compat library", func(l layout, _ *Host) {
			l.library(triplet+"/libnvidia-ml.so", "libnvidia-ml.so.1")
			l.library(triplet+"/libcuda.so."+other, "libcuda.so.1")
		}, ErrAbsent, []string{"no libnvidia-ml library"}},
		{"module not loaded", func(l layout, _ *Host) {
			l.core(triplet, running)
			l.remove(procDriver)
		}, ErrAbsent, []string{running, "not loaded", "sudo modprobe nvidia"}},
		{"root not there yet", func(_ layout, h *Host) { h.Root = "/srv/driver" }, ErrAbsent, []string{"/srv/driver"}},
		{"unset root that others can write", func(l layout, _ *Host) {
			l.core(gkeRoot+"/lib64", running)
			l.check(os.Chmod(l.path("/home/kubernetes"), 0o777))
		}, ErrAbsent, nil},
		{"upgraded under the module", func(l layout, _ *Host) { l.core(triplet, other) }, nvml.ErrMismatch, []string{running, other, "reboot"}},
		{"libcuda without NVML", func(l layout, _ *Host) {
			l.library(triplet+"/libcuda.so."+running, "libcuda.so.1")
		}, nil, []string{"libnvidia-ml.so." + running, "reinstall"}},
		{"empty NVML", func(l layout, _ *Host) { l.write(triplet+"/libnvidia-ml.so."+running, "") }, nil, []string{"as ELF", "reinstall"}},
		{"unknown banner", func(l layout, _ *Host) { l.module("?") }, nil, []string{"no driver version in"}},
		{"unknown capability", func(_ layout, h *Host) { h.Extra = []Entry{{Capability: "gfx"}} }, nil, []string{`"gfx"`, "graphics"}},
		{"relative file", func(_ layout, h *Host) {
			h.Extra = []Entry{{Capability: compute, Files: []string{"etc/x"}}}
		}, nil, []string{`"etc/x"`, "absolute"}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			l := newLayout(t)
			h := l.host()
			tc.prepare(l, &h)
			_, err := h.Find()
			expectError(t, err, tc.says...)
			for _, kind := range []error{ErrAbsent, nvml.ErrMismatch} {
				if errors.Is(err, kind) != errors.Is(tc.is, kind) {
					t.Errorf("error is %v; want the kind %v", err, tc.is)
				}
			}
		})
	}
}

func TestWSLGetsTheLoadersAndEveryStore(t *testing.T) {
	l := newLayout(t)
	l.remove(procDriver)
	l.write(dxgNode, "")
	l.library(dxcoreLibrary, "libdxcore.so")
	l.library(wslLibraries+"/libcuda.so.1", "libcuda.so.1")
	l.library(wslLibraries+"/libnvidia-ml.so.1", "libnvidia-ml.so.1")
	l.program(wslLibraries + "/nvidia-smi")
	l.core(triplet, other) // a Linux driver package, installed by mistake
	l.write("/usr/lib/wsl/drivers/iigd.inf_1/libigd.so", "")
	if _, err := l.host().Find(); !errors.Is(err, ErrAbsent) {
		t.Errorf("with no store of NVIDIA's: %v", err)
	}

	l.library("/usr/lib/wsl/drivers/nv_dispi.inf_1/libcuda.so.1.1", "libcuda.so.1")
	l.library("/usr/lib/wsl/drivers/nvlt.inf_2/libcuda.so.1.1", "libcuda.so.1")
	l.expect(l.find(l.host()), "compute,utility",
		"folder /usr/lib/wsl/drivers/nv_dispi.inf_1 at /usr/lib/wsl/drivers/nv_dispi.inf_1",
		"folder /usr/lib/wsl/drivers/nvlt.inf_2 at /usr/lib/wsl/drivers/nvlt.inf_2",
		"library /usr/lib/wsl/lib/libcuda.so.1 libcuda.so.1 libcuda.so",
		"library /usr/lib/wsl/lib/libdxcore.so libdxcore.so at /usr/lib/wsl/lib/libdxcore.so",
		"library /usr/lib/wsl/lib/libnvidia-ml.so.1 libnvidia-ml.so.1 libnvidia-ml.so",
		"program /usr/lib/wsl/lib/nvidia-smi")
}

func TestTegraFollowsItsLists(t *testing.T) {
	l := newLayout(t)
	l.remove(procDriver)
	l.write("/etc/nv_tegra_release", "# R36")
	l.write(tegraLists+"/drivers.csv", `sym, /usr/lib/nvidia/libcuda.so
lib, /usr/lib/nvidia/libcuda.so.1.1
lib, /usr/lib/gstreamer/libgstnv*.so
lib, /usr/sbin/nvidia-smi
lib, /usr/lib/gone.so
dir, /lib/firmware/tegra
a line of nonsense
`)
	l.write(tegraLists+"/cudnn.csv", "lib, /usr/include/cudnn.h\n")
	l.library("/usr/lib/nvidia/libcuda.so.1.1", "libcuda.so.1")
	l.link("/usr/lib/nvidia/libcuda.so", "libcuda.so.1.1")
	l.library("/usr/lib/gstreamer/libgstnvdec.so", "libgstnvdec.so")
	l.program("/usr/sbin/nvidia-smi")
	l.write("/lib/firmware/tegra/gpu.bin", "")
	l.write("/usr/include/cudnn.h", "")

	d := l.find(l.host())
	if d.Platform != model.Tegra || d.NVML != "" || d.Machine != elf.EM_X86_64 {
		t.Errorf("driver is %s %v with NVML %q", d.Platform, d.Machine, d.NVML)
	}
	l.expect(d, utility,
		"data /usr/lib/gstreamer/libgstnvdec.so at /usr/lib/gstreamer/libgstnvdec.so",
		"folder /lib/firmware/tegra at /lib/firmware/tegra",
		"library /usr/lib/nvidia/libcuda.so.1.1 libcuda.so.1 libcuda.so at /usr/lib/nvidia/libcuda.so.1.1",
		"link at /usr/lib/nvidia/libcuda.so libcuda.so.1.1",
		"program /usr/sbin/nvidia-smi at /usr/sbin/nvidia-smi")
	l.expect(d, AllLists, "data /usr/include/cudnn.h at /usr/include/cudnn.h")
	l.expectSkip(d.Skipped, "gone.so", "drivers.csv", "quiet")
}
