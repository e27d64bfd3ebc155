package driver

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

// The capabilities of NVIDIA_DRIVER_CAPABILITIES.
const (
	compute  = "compute"
	utility  = "utility"
	video    = "video"
	graphics = "graphics"
	display  = "display"
	ngx      = "ngx"
	compat32 = "compat32"
)

// Names that Select takes beside the capabilities.
const (
	// GDS brings the files of GPUDirect Storage.
	GDS = "gds"
	// AllLists brings a Tegra's further CSV lists, and their nodes.
	AllLists = "all-lists"
)

// everyCapability marks what any container with a driver gets.
func everyCapability() []string {
	return []string{compute, display, graphics, ngx, utility, video}
}

// catalogue is the built-in list of driver files. No driver has them all; the
// first library of a row is the one without which its capability is useless.
// A relative name under Files is looked up in the data directories.
func catalogue() []Entry {
	return []Entry{{
		Capability: utility,
		Libraries:  []string{"libnvidia-ml", "libnvidia-cfg", "libnvidia-nscq"},
		Programs:   []string{"nvidia-smi", "nvidia-debugdump", "nvidia-persistenced", "nv-fabricmanager"},
	}, {
		Capability: compute,
		Libraries: []string{
			"libcuda", "libnvidia-ml", "libcudadebugger", "libnvidia-opencl", "libnvidia-gpucomp",
			"libnvidia-ptxjitcompiler", "libnvidia-fatbinaryloader", "libnvidia-allocator",
			"libnvidia-compiler", "libnvidia-pkcs11", "libnvidia-pkcs11-openssl3", "libnvidia-nvvm",
			"libnvidia-nvvm70.so.4", "libnvidia-tileiras", "libnvidia-sandboxutils",
		},
		Programs: []string{"nvidia-cuda-mps-control", "nvidia-cuda-mps-server", "nvidia-imex", "nvidia-imex-ctl"},
		Files:    []string{openCLVendor},
	}, {
		Capability: video,
		Libraries:  []string{"libnvcuvid", "libnvidia-encode", "libnvidia-opticalflow", "libvdpau_nvidia"},
	}, {
		Capability: graphics,
		Libraries: []string{
			"libEGL_nvidia", "libGLX_nvidia", "libGLESv2_nvidia", "libGLESv1_CM_nvidia",
			"libnvidia-eglcore", "libnvidia-glcore", "libnvidia-tls", "libnvidia-glsi",
			"libnvidia-glvkspirv", "libnvidia-gpucomp", "libnvidia-allocator", "libnvidia-fbc",
			"libnvidia-ifr", "libnvidia-rtcore", "libnvoptix", "libnvidia-cbl", "libnvidia-present",
			"libnvidia-vulkan-producer", "libnvidia-vksc-core", "libnvidia-egl-gbm.so.1",
			"libnvidia-egl-wayland.so.1", "libnvidia-egl-wayland2.so.1", "libnvidia-egl-xcb.so.1",
			"libnvidia-egl-xlib.so.1",
		},
		Files: []string{
			"glvnd/egl_vendor.d/*_nvidia.json", "egl/egl_external_platform.d/*_nvidia_*.json",
			"vulkan/icd.d/nvidia_icd*.json", "vulkan/icd.d/nvidia_layers.json",
			"vulkan/implicit_layer.d/nvidia_layers.json", "vulkansc/icd.d/nvidia_icd_vksc*.json",
			"nvidia/nvoptix.bin",
		},
	}, {
		Capability: display,
		Libraries:  []string{"libGLX_nvidia", "libnvidia-gtk2", "libnvidia-gtk3", "libnvidia-wayland-client"},
		Programs:   []string{"nvidia-xconfig"},
	}, {
		Capability: ngx,
		Libraries:  []string{"libnvidia-ngx"},
	}}
}

// aliases gives the names, beside its soname, by which programs open a library.
func aliases(stem string) []string {
	switch stem {
	case "libcuda", "libnvidia-ml", "libnvcuvid", "libnvidia-encode", "libnvidia-opticalflow", "libnvidia-vulkan-producer":
		return []string{stem + ".so"}
	case "libGLX_nvidia":
		return []string{"libGLX_indirect.so.0"}
	case "libnvidia-allocator":
		return []string{"gbm/nvidia-drm_gbm.so"}
	case "libvdpau_nvidia":
		// libvdpau tries the bare name when its own module directory has nothing.
		return []string{"libvdpau_nvidia.so", "vdpau/libvdpau_nvidia.so.1"}
	}
	return nil
}

// vendorNeutral recognises the dispatch libraries, such as libGL, that belong to the image. Older drivers ship
// copies of some under the driver's version.
func vendorNeutral(stem string) bool {
	switch stem {
	case "libGL", "libEGL", "libGLX", "libGLESv1_CM", "libGLESv2", "libOpenGL", "libGLdispatch",
		"libOpenCL", "libvulkan", "libvdpau", "libglx":
		return true
	}
	return false
}

// driverName reports whether a library's name is one that NVIDIA's driver would
// use. The container toolkit's own libraries are not part of the driver.
func driverName(name string) bool {
	stem, _ := splitName(name)
	switch {
	case strings.HasPrefix(stem, "libnvidia-container"):
		return false
	case strings.HasPrefix(stem, "libnvidia-"), strings.HasSuffix(stem, "_nvidia"):
		return true
	}
	return stem == "libcuda" || stem == "libcudadebugger" || stem == "libnvcuvid" || stem == "libnvoptix"
}

// splitName cuts "libx.so.1.2" into "libx" and "1.2".
func splitName(name string) (stem, version string) {
	if stem, version, ok := strings.Cut(name, ".so."); ok {
		return stem, version
	}
	return strings.TrimSuffix(name, ".so"), ""
}

// Validate reports what is wrong with a row that an administrator wrote.
func (e Entry) Validate() error {
	if valid := everyCapability(); !slices.Contains(valid, e.Capability) {
		return fmt.Errorf("capability %q: use one of %s", e.Capability, strings.Join(valid, ", "))
	}
	for _, name := range slices.Concat(e.Libraries, e.Programs) {
		if name == "" || name != path.Clean(name) || strings.Contains(name, "/") && !path.IsAbs(name) {
			return fmt.Errorf("name %q: use a file name or a clean absolute path", name)
		}
	}
	for _, name := range e.Files {
		if !path.IsAbs(name) || name != path.Clean(name) || name == "/" {
			return fmt.Errorf("file %q: use a clean absolute path", name)
		}
		if _, err := path.Match(name, ""); err != nil {
			return fmt.Errorf("file %q: %w", name, err)
		}
	}
	return nil
}
