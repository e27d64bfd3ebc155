package hosts

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/gpuhook/gpuhook/tests/assets"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

// listFiles prints the stems of the injected libraries, then the programs.
const listFiles = `cd /.gpuhook
	find lib64 -type f 2>/dev/null | sed 's/.*\/lib//; s/^nvidia-//; s/\.so.*//' | sort; echo /; ls bin 2>/dev/null || true`

func TestEachCapabilityOfDebiansDriver(t *testing.T) {
	t.Parallel()
	const (
		compute  = "allocator cuda cudadebugger ml nvvm opencl pkcs11-openssl3 ptxjitcompiler"
		mps      = "nvidia-cuda-mps-control nvidia-cuda-mps-server"
		graphics = `EGL_nvidia GLESv1_CM_nvidia GLESv2_nvidia GLX_nvidia allocator egl-gbm egl-wayland eglcore fbc
			glcore glsi glvkspirv nvoptix rtcore tls vulkan-producer`
	)
	h := debianHost(t, nil)
	for _, c := range []struct{ capability, libraries, programs string }{
		{"utility", "cfg ml", "nvidia-debugdump nvidia-persistenced nvidia-smi"},
		{"compute", compute, mps},
		{"video", compute + " encode nvcuvid opticalflow vdpau_nvidia", mps},
		{"graphics", graphics, ""},
		{"display", graphics, ""},
		{"ngx", "ngx", ""},
	} {
		libraries := strings.Fields(c.libraries)
		slices.Sort(libraries)
		h.expectInside(c.capability, listFiles, append(libraries, "/", c.programs)...)
	}
	const list32 = `ldconfig -p | awk '/gpuhook/ && !/x86-64/ && /so\.1 / {print $1}'`
	h.expectInside("compute", list32)
	h.expectInside("compute,compat32", list32+"; probe libcuda.so.1", "libnvidia-ml.so.1 libcuda.so.1 libcuda.so.$V")
}

// desktopBundle has an image with all that the driver's libraries need from outside the driver.
func (h *host) desktopBundle(capabilities string) *simtest.Bundle {
	h.t.Helper()
	b := h.bundleWith(simhost.BundleOptions{Image: assets.DevImage}, capabilities)
	h.Sh("cp -a " + simtest.AssetDir(h.t, assets.GPULoaders) + multiarch + "/. " + b.Rootfs + multiarch)
	return b
}

func TestEveryRealLibraryLoads(t *testing.T) {
	t.Parallel()
	h := debianHost(t, nil)
	// Each capability alone must bring all that its libraries need of the driver.
	for i, capability := range []string{"all", "utility", "compute", "video", "graphics", "ngx"} {
		b := h.desktopBundle(capability)
		names := b.Sh(doors[i%2], `cd /.gpuhook/lib64
			for name in $(find . -maxdepth 1 -name 'lib*' \( -type l -o -name '*.so.*' \) | sort); do
				name=${name#./}
				if [ -L $name ] || [ -z "$(find . -lname $name)" ]; then probe $name >&2; echo $name; fi
			done`)
		if len(strings.Fields(names)) == 0 {
			t.Errorf("%s has no library", capability)
		}
	}
}

func TestLoadersFindTheirManifests(t *testing.T) {
	t.Parallel()
	h := debianHost(t, nil)
	for _, via := range doors {
		b := h.desktopBundle("all")
		h.expect(via.String(), b.Sh(via, `
			# With no GPU the calls fail, but only after the real loader has opened the driver.
			opens() {
				LD_DEBUG=files python3 -S -c "from ctypes import *; n = byref(c_int()); CDLL('$1').$2" 2>&1 |
					sed -n 's|.*calling init: /.gpuhook/lib64/||p' | grep -m1 $3
			}
			opens libOpenCL.so.1 'clGetPlatformIDs(0, None, n)' opencl
			opens libvulkan.so.1 'vkEnumerateInstanceExtensionProperties(None, n, None)' GLX
			opens libEGL.so.1 'eglQueryString(None, 0x3055)' EGL
			for name in $(sed -n 's/.*"library_path" *: "\([^"]*\)".*/\1/p' /etc/vulkan/implicit_layer.d/* /usr/share/egl/*/*gbm*) \
				libGLX_indirect.so.0 libvdpau_nvidia.so `+multiarch+`/gbm/nvidia-drm_gbm.so; do probe $name; done
			test -s /usr/share/nvidia/nvoptix.bin -a -s /usr/lib/xorg/modules/drivers/nvidia_drv.so
			ls /lib/firmware/nvidia/`+h.version+`
			grep -o 'EGLVisibleDGPUDevices", [0-9a-fx]*' /etc/nvidia/nvidia-application-profiles-rc.d/*`),
			"libnvidia-opencl.so.1 libGLX_nvidia.so.0 libEGL_nvidia.so.0 libGLX_nvidia.so.$V libnvidia-egl-gbm.so.1.1.0",
			"libGLX_nvidia.so.$V libvdpau_nvidia.so.$V libnvidia-allocator.so.$V",
			`gsp_ga10x.bin gsp_tu10x.bin EGLVisibleDGPUDevices", 0x4`)
		h.expect("empty files in the layer", h.Sh("find "+b.Layer+" -type f -empty"))
	}
}

func TestGraphicsFilesReachRestrictedContainers(t *testing.T) {
	t.Parallel()
	h := debianHost(t, withEveryNode)
	const script = `probe libGLESv2_nvidia.so.2; probe $(cat /etc/OpenCL/vendors/*)
		grep -ho 'lib[A-Z]*_nvidia.so.0' /etc/vulkan/icd.d/* /usr/share/glvnd/egl_vendor.d/*; ls /dev/dri/by-path`
	for _, c := range []struct {
		via     simhost.Via
		options simhost.BundleOptions
	}{
		{hook, simhost.BundleOptions{ReadOnlyRoot: true, UID: 12345}},
		{hook, simhost.BundleOptions{UserNamespace: true}},
		{shim, simhost.BundleOptions{ReadOnlyRoot: true, UID: 12345}},
		{shim, simhost.BundleOptions{Rootless: true}},
		{simhost.Via{Door: simhost.CreateContainer, Runtime: simhost.RuncCurrent}, simhost.BundleOptions{}},
	} {
		h.expect(fmt.Sprintf("%s %+v", c.via, c.options), h.bundleWith(c.options, "all").Sh(c.via, script),
			"libGLESv2_nvidia.so.$V libnvidia-opencl.so.$V libGLX_nvidia.so.0 libEGL_nvidia.so.0 pci-0000:3b:00.0-card pci-0000:3b:00.0-render")
	}
}

func TestLinkerFindsLibcudaThoughTheHostHasNoBareName(t *testing.T) {
	t.Parallel()
	h := emptyHost(t, nil)
	h.install("core $T")
	for _, via := range doors {
		b := h.bundleWith(simhost.BundleOptions{Image: assets.DevImage}, "compute")
		h.expect(via.String(), b.Sh(via, `echo 'extern char origin[]; int puts(); int main() { puts(origin); }' >/tmp/a.c
			gcc -fPIC -o /tmp/a /tmp/a.c -lcuda; /tmp/a`), "$T/libcuda.so.$V")
	}
}

func TestRememberedListFollowsTheFiles(t *testing.T) {
	t.Parallel()
	h := emptyHost(t, nil)
	h.install("core $T")
	b := h.bundle("video")
	// Files are remembered only once the file clock has ticked since they changed.
	remember := func() string {
		h.Sh("rm -f /run/gpuhook/driver")
		for range 100 {
			b.Sh(hook, "true")
			if inode := h.Sh("stat -c %i /run/gpuhook/driver || true"); inode != "" {
				return inode
			}
		}
		t.Fatal("the driver's files are never remembered")
		return ""
	}
	inode := remember()
	h.expectInside("video", listFiles, "cuda ml /")
	h.expect("the memo's inode", h.Sh("stat -c %i /run/gpuhook/driver"), inode)

	h.install("lib $T/vdpau/libvdpau_nvidia.so.$V libvdpau_nvidia.so.1")
	h.expectInside("video", listFiles, "cuda ml vdpau_nvidia /")
	remember()
	h.install("rm $T/libcuda.so.$V")
	h.expectInside("video", listFiles+"; grep -o 'libcuda: not installed' "+reportFile, "ml vdpau_nvidia / libcuda: not installed")
}

func TestLibrariesThatTheCatalogueLacks(t *testing.T) {
	t.Parallel()
	h := emptyHost(t, nil)
	h.install(`core $T; lib /usr/lib64/libnvidia-novel.so.$V libnvidia-novel.so.1; lib $T/libnvidia-nvvm70.so.4 libnvidia-nvvm70.so.4
		lib /usr/lib64/libnvidia-codec.so.3 libnvidia-codec.so.3; lib $T/libnvcuvid.so.$V libnvcuvid.so.1 /usr/lib64/libnvidia-codec.so.3
		lib $T/libnvidia-later.so.9 libnvidia-later.so.9; put /tmp/probe /opt/site/check; text /etc/site/gpu.conf site`)
	h.expectInside("video", "probe libnvidia-novel.so.1 libnvidia-nvvm70.so.4 libnvcuvid.so.1 libnvidia-codec.so.3; ! probe libnvidia-later.so.9 >&2",
		"/usr/lib64/libnvidia-novel.so.$V $T/libnvidia-nvvm70.so.4 $T/libnvcuvid.so.$V /usr/lib64/libnvidia-codec.so.3")

	h.WriteConfig(`[[driver.extra]]
		capability = "compute"
		libraries = ["libnvidia-later", "libnvidia-gone"]
		programs = ["/opt/site/check"]
		files = ["/etc/site/*.conf"]`)
	h.expectInside("compute", "check libnvidia-later.so.9; cat /etc/site/gpu.conf; ! (echo >>/etc/site/gpu.conf)", "$T/libnvidia-later.so.9 site")
	h.expectInside("utility", "test ! -e /etc/site; "+listFiles, "ml /")
	h.expectWords("the report", h.bundle("compute").Sh(hook, "cat "+reportFile), "libnvidia-gone", "[[driver.extra]]")

	h.WriteConfig("[[driver.extra]]\ncapability = 'gfx'\n")
	h.expectRefusal(h.bundle("compute"), shim, "gfx", "graphics")
}

func TestDaemonsAreReachable(t *testing.T) {
	t.Parallel()
	h := debianHost(t, nil)
	const sockets = "/var/run/nvidia-persistenced/socket /var/run/nvidia-fabricmanager/socket"
	h.expectInside("compute,utility", "for f in "+sockets+" /tmp/nvidia-mps; do test ! -e $f; done")

	for _, name := range strings.Fields(sockets) {
		h.serve(name)
	}
	h.Sh("mkdir /tmp/nvidia-mps")
	for _, via := range doors {
		b := h.bundleWith(simhost.BundleOptions{Image: assets.DevImage}, "compute,utility")
		h.expect(via.String(), b.Sh(via, connect+sockets+"; echo "+b.ID+" >/tmp/nvidia-mps/client"), sockets)
		h.expect("the MPS folder", h.ReadFile("/tmp/nvidia-mps/client"), b.ID)
		h.expect("empty files in the layer", h.Sh("find "+b.Layer+" -type f -empty"))
	}
	h.expectInside("graphics", "for f in "+sockets+" /tmp/nvidia-mps; do test ! -e $f; done")

	// Any user can put something of that name in /tmp.
	for _, script := range []string{"chown " + simhost.User + " /tmp/nvidia-mps", "rm -r /tmp/nvidia-mps; ln -s /etc /tmp/nvidia-mps"} {
		h.Sh(script)
		h.expectInside("compute", "test ! -e /tmp/nvidia-mps; grep -o /tmp/nvidia-mps "+reportFile+" | uniq", "/tmp/nvidia-mps")
	}
}

func TestUsersRunMountIsRespected(t *testing.T) {
	t.Parallel()
	const socket = "/var/run/nvidia-persistenced/socket"
	h := debianHost(t, nil)
	h.serve(socket)
	h.serve("/opt/own/nvidia-persistenced/socket")
	h.Sh("mkdir /opt/empty")
	const listing = "find /opt/own /opt/empty /run/nvidia-persistenced -printf '%p %y %i\n'; grep -c . /proc/self/mountinfo"
	for _, via := range doors {
		for source, want := range map[string]string{"/run": "/var/run/nvidia-persistenced/socket", "/opt/own": "/opt/own/nvidia-persistenced/socket", "/opt/empty": ""} {
			b := h.bundleWith(simhost.BundleOptions{Image: assets.DevImage}, "utility")
			b.Spec.Mounts = append(b.Spec.Mounts, specs.Mount{Destination: "/run", Type: "bind", Source: source, Options: []string{"bind"}})
			before := h.Sh(listing)
			h.expect(via.String()+" with "+source, b.Sh(via, "test ! -e "+socket+" || "+connect+socket), want)
			h.expect("the host", h.Sh(listing), before)
		}
		// systemd images, and Podman's --read-only, have a tmpfs there.
		b := h.bundleWith(simhost.BundleOptions{Image: assets.DevImage}, "utility")
		b.Spec.Mounts = append(b.Spec.Mounts, specs.Mount{Destination: "/run", Type: "tmpfs", Source: "tmpfs"})
		h.expect(via.String()+" with a tmpfs", b.Sh(via, connect+socket), socket)
	}
}

// connect prints what each socket that follows it answers.
const connect = `python3 -S -c 'import _socket, sys
for name in sys.argv[1:]:
	s = _socket.socket(_socket.AF_UNIX); s.connect(name); print(s.recv(200).decode())' `

// serve answers each connection with the socket's path on the host.
func (h *host) serve(name string) {
	h.t.Helper()
	var listener *net.UnixListener
	h.Do(func() (err error) {
		if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
			return err
		}
		listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: name})
		return err
	})
	// Close runs outside the simulated host, where the path is the machine's.
	listener.SetUnlinkOnClose(false)
	h.t.Cleanup(func() { simtest.Check(h.t, listener.Close()) })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			_, _ = conn.Write([]byte(name)) // The client reports what it did not get.
			conn.Close()
		}
	}()
}
