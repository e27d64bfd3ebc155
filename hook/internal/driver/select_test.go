package driver

import (
	"debug/elf"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/hook/internal/elffile/elftest"
)

func newDriverLayout(t testing.TB) layout {
	l := newLayout(t)
	l.core(triplet, running)
	return l
}

func TestCapabilities(t *testing.T) {
	l := newDriverLayout(t)
	l.library(triplet+"/vdpau/libvdpau_nvidia.so."+running, "libvdpau_nvidia.so.1")
	l.library(triplet+"/libGLX_nvidia.so."+running, "libGLX_nvidia.so.0")
	l.library(triplet+"/libnvidia-ngx.so."+running, "libnvidia-ngx.so.1")
	l.link(triplet+"/libnvidia-ngx.so", "libnvidia-ngx.so."+running)
	l.library32("/usr/lib32/libcuda.so."+running, "libcuda.so.1")
	l.library32("/usr/lib32/libGLX_nvidia.so."+running, "libGLX_nvidia.so.0")
	l.write("/usr/lib64/libnvidia-cfg.so."+running, string(elftest.Object{Machine: elf.EM_PPC64}.Bytes()))
	l.program("/usr/bin/nvidia-smi")
	l.program("/usr/bin/nvidia-xconfig")

	d := l.find(l.host())
	const glx = "library T/libGLX_nvidia.so.V libGLX_nvidia.so.0 libGLX_indirect.so.0"
	l.expect(d, utility, coreFiles("T")[1], "program /usr/bin/nvidia-smi")
	l.expect(d, compute, coreFiles("T")...)
	l.expect(d, video, append(coreFiles("T"),
		"library T/vdpau/libvdpau_nvidia.so.V libvdpau_nvidia.so.1 libvdpau_nvidia.so vdpau/libvdpau_nvidia.so.1")...)
	l.expect(d, graphics, glx)
	l.expect(d, display, glx, "program /usr/bin/nvidia-xconfig")
	l.expect(d, ngx, "library T/libnvidia-ngx.so.V libnvidia-ngx.so.1 libnvidia-ngx.so")
	l.expect(d, "compute,compat32", append(coreFiles("T"), "library32 /usr/lib32/libcuda.so.V libcuda.so.1 libcuda.so")...)
	l.expect(d, compat32)

	if _, skipped := d.Select([]string{compute, utility}); len(skipped) != 1 || skipped[0].Warn {
		t.Errorf("skips are %+v; want only the foreign library, quietly", skipped)
	}
	_, skipped := d.Select([]string{video})
	l.expectSkip(skipped, "libnvcuvid", "not installed", "warn")
}

func TestLibrariesOutsideTheCatalogue(t *testing.T) {
	l := newDriverLayout(t)
	l.library(triplet+"/libnvidia-ngx.so."+running, "libnvidia-ngx.so.1",
		"libnvidia-ngxcore.so.2", "libX11.so.6", "libnvidia-lost.so.1", "libGL.so.1")
	l.library("/usr/lib64/libnvidia-ngxcore.so."+running, "libnvidia-ngxcore.so.2", "libnvidia-ngxmath.so.3")
	l.library(triplet+"/libnvidia-ngxmath.so.3", "libnvidia-ngxmath.so.3")
	l.library(triplet+"/libX11.so.6", "libX11.so.6")
	l.library(triplet+"/libGL.so."+running, "libGL.so.1")
	l.library(triplet+"/libnovel.so."+running, "libnovel.so.1")
	l.library(triplet+"/libnvidia-novel.so.7", "libnvidia-novel.so.7")
	l.library(triplet+"/libnvidia-container.so.1", "libnvidia-container.so.1")
	l.library(triplet+"/libnvcuvid.so."+other, "libnvcuvid.so.1")

	d := l.find(l.host())
	const novel = "library T/libnovel.so.V libnovel.so.1"
	l.expect(d, ngx,
		"library T/libnvidia-ngx.so.V libnvidia-ngx.so.1",
		"library /usr/lib64/libnvidia-ngxcore.so.V libnvidia-ngxcore.so.2",
		"library T/libnvidia-ngxmath.so.3 libnvidia-ngxmath.so.3")
	l.expect(d, video, append(coreFiles("T"), novel)...)
	l.expect(d, graphics, novel)
	l.expectSkip(d.Skipped, "libnvidia-lost.so.1", "needed by libnvidia-ngx", "warn")
	l.expectSkip(d.Skipped, "libnvidia-novel.so.7", "[[driver.extra]]", "quiet")
	l.expectSkip(d.Skipped, "libGL.so", "vendor-neutral")
	l.expectSkip(d.Skipped, "libnvcuvid", other, running, "warn")
}

func TestExtraRows(t *testing.T) {
	l := newDriverLayout(t)
	l.library(triplet+"/libnvidia-novel.so.7.1", "libnvidia-novel.so.7")
	l.library("/opt/site/libsite.so", "")
	l.write("/usr/bin/gpu-report", "#!/bin/sh\n")
	l.write("/etc/site/a.conf", "")
	l.write("/etc/site/b.d/c", "")
	h := l.host()
	h.Extra = []Entry{{
		Capability: ngx, Libraries: []string{"libnvidia-novel", "/opt/site/libsite.so", "libgone"},
		Programs: []string{"gpu-report"}, Files: []string{"/etc/site/*"},
	}}
	d := l.find(h)
	l.expect(d, ngx,
		"library T/libnvidia-novel.so.7.1 libnvidia-novel.so.7", "library /opt/site/libsite.so", "program /usr/bin/gpu-report",
		"data /etc/site/a.conf at /etc/site/a.conf", "folder /etc/site/b.d at /etc/site/b.d")
	l.expect(d, compute, coreFiles("T")...)
	l.expectSkip(d.Skipped, "libgone", "[[driver.extra]]", "warn")
}

func TestPrograms(t *testing.T) {
	l := newDriverLayout(t)
	l.write("/usr/bin/nvidia-debugdump", "#!/bin/sh\nexec /usr/lib/nvidia/nvidia-debugdump\n")
	l.write("/nix/store/aaa-glibc/lib/ld.so", "")
	l.write("/nix/store/bbb-nvidia/lib/x", "")
	l.link("/run/current-system/sw/bin/nvidia-smi", "/nix/store/ccc-bin/nvidia-smi")
	l.write("/nix/store/ccc-bin/nvidia-smi", string(elftest.Object{
		Machine: elf.EM_X86_64, Interpreter: "/nix/store/aaa-glibc/lib/ld.so",
		Runpath: []string{"/nix/store/bbb-nvidia/lib", "/run/opengl-driver/lib"},
	}.Bytes()))
	d := l.find(l.host())
	l.expect(d, utility, coreFiles("T")[1], "program /nix/store/ccc-bin/nvidia-smi",
		"folder /nix/store/aaa-glibc at /nix/store/aaa-glibc", "folder /nix/store/bbb-nvidia at /nix/store/bbb-nvidia")
	l.expectSkip(d.Skipped, "nvidia-debugdump", "wrapper script", "warn")
}

func TestDataFiles(t *testing.T) {
	l := newDriverLayout(t)
	manifest := func(library string) string {
		return `{"ICD": {"api_version": "1.3", "library_path": "` + library + `"}}`
	}
	l.library("/usr/lib64/libGLX_nvidia.so."+running, "libGLX_nvidia.so.0")
	l.library32("/usr/lib/libGLX_nvidia.so.0", "libGLX_nvidia.so.0")
	l.library("/usr/lib64/libEGL_nvidia.so."+running, "libEGL_nvidia.so.0")
	l.library("/usr/lib64/libnvidia-opencl.so."+running, "libnvidia-opencl.so.1")
	l.write("/usr/share/vulkan/icd.d/nvidia_icd.x86_64.json", manifest("/usr/lib64/libGLX_nvidia.so.0"))
	l.write("/usr/share/vulkan/icd.d/nvidia_icd.i686.json", manifest("/usr/lib/libGLX_nvidia.so.0"))
	l.write("/etc/glvnd/egl_vendor.d/10_nvidia.json", manifest("libEGL_nvidia.so.0"))
	l.write("/usr/share/glvnd/egl_vendor.d/10_nvidia.json", manifest("libEGL_nvidia.so.0"))
	l.write("/usr/share/egl/egl_external_platform.d/15_nvidia_gbm.json", manifest("libnvidia-egl-gbm.so.1"))
	l.write("/usr/lib64/xorg/modules/extensions/libglxserver_nvidia.so."+running, "")
	l.write("/usr/lib64/xorg/modules/drivers/nvidia_drv.so", "")
	l.write("/lib/firmware/nvidia/"+running+"/gsp_old.bin", "")
	l.write("/opt/firmware/nvidia/"+running+"/gsp_ga10x.bin", "")
	l.write("/sys/module/firmware_class/parameters/path", "/opt/firmware\n")

	d := l.find(l.host())
	const firmware = "data /opt/firmware/nvidia/V/gsp_ga10x.bin at /lib/firmware/nvidia/V/gsp_ga10x.bin"
	l.expect(d, graphics, firmware,
		"library /usr/lib64/libGLX_nvidia.so.V libGLX_nvidia.so.0 libGLX_indirect.so.0",
		"library /usr/lib64/libEGL_nvidia.so.V libEGL_nvidia.so.0",
		"data /etc/glvnd/egl_vendor.d/10_nvidia.json at /usr/share/glvnd/egl_vendor.d/10_nvidia.json",
		"data /usr/share/vulkan/icd.d/nvidia_icd.x86_64.json at /etc/vulkan/icd.d/nvidia_icd.x86_64.json written",
		"data /usr/lib64/xorg/modules/extensions/libglxserver_nvidia.so.V at /usr/lib/xorg/modules/extensions/libglxserver_nvidia.so",
		"data /usr/lib64/xorg/modules/drivers/nvidia_drv.so at /usr/lib/xorg/modules/drivers/nvidia_drv.so",
		"data at /usr/share/X11/xorg.conf.d/10-nvidia.conf written")
	l.expect(d, compute, append(coreFiles("T"), firmware,
		"library /usr/lib64/libnvidia-opencl.so.V libnvidia-opencl.so.1", "data at /etc/OpenCL/vendors/nvidia.icd written")...)
	l.expectSkip(d.Skipped, "15_nvidia_gbm.json", "libnvidia-egl-gbm.so.1", "quiet")

	icd := d.Files[slices.IndexFunc(d.Files, func(f File) bool { return strings.HasPrefix(f.Path, "/etc/vulkan") })]
	if got := strings.Join(strings.Fields(string(icd.Content)), ""); got != strings.ReplaceAll(manifest("libGLX_nvidia.so.0"), " ", "") {
		t.Errorf("the Vulkan manifest became %s", icd.Content)
	}
}

func TestDaemonFilesAreLookedForAtEachSelect(t *testing.T) {
	l := newDriverLayout(t)
	l.link("/var/run", "/run")
	d := l.find(l.host())
	l.expect(d, "utility,compute,gds", coreFiles("T")...)

	l.check(unix.Mknod(l.path("/run/nvidia-persistenced/socket"), unix.S_IFSOCK|0o666, 0))
	l.write("/tmp/nvidia-mps/control", "")
	l.write("/etc/cufile.json", "{}")
	l.expect(d, utility, coreFiles("T")[1], "socket /run/nvidia-persistenced/socket at /var/run/nvidia-persistenced/socket")
	l.expect(d, compute, append(coreFiles("T"), "folder /tmp/nvidia-mps at /tmp/nvidia-mps")...)
	l.expect(d, GDS, "data /etc/cufile.json at /etc/cufile.json")

	l.remove("/tmp/nvidia-mps")
	l.link("/tmp/nvidia-mps", l.path("/etc"))
	l.expect(d, compute, coreFiles("T")...)
	_, skipped := d.Select([]string{compute})
	l.expectSkip(skipped, "/tmp/nvidia-mps", "wrong type", "warn")
}

func TestDeviceRoot(t *testing.T) {
	l := newLayout(t)
	root := l.root + containerRoot
	l.check(os.MkdirAll(root, 0o755))
	expect := func(h Host, want string) {
		t.Helper()
		if got := h.devRoot(root); got != want {
			t.Errorf("device root is %s; want %s", got, want)
		}
	}
	expect(l.host(), l.root)
	l.write(containerRoot+controlNode, "")
	expect(l.host(), root)
	expect(Host{system: l.root, DevRoot: "/"}, l.root)
}
