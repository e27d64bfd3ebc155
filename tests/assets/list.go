package assets

// ForTests is what "make assets" fetches ahead of the tests. An asset that is
// left out is still fetched when a test first asks for it.
var ForTests = []*Asset{
	Runc, RuncCurrent, Crun, CrunOld, Strace,
	PackageTools,
	DockerCurrent, Containerd, Podman,
	DockerClient, Systemd, EntryTools,
	DockerOld, DockerNext, Buildx, ContainerdCurrent, PodmanCurrent, CompilerImage,
	Kustomize, ContainerdNext,
	Driver, NVTX, CUDACompat, Time,
	DevImage, GPULoaders, GlibcImage, BusyboxImage, Musl, ARM64Image,
	PPC64Image, ARM64Driver, PPC64Driver, Emulators,
}

// Strace shows which paths the hook uses.
var Strace = &Asset{Name: "strace", Debs: []string{"strace", "libunwind8"}}

// Linters holds bin/golangci-lint and bin/shellcheck.
var Linters = &Asset{Name: "linters", Conda: []string{"golangci-lint=2.12.2", "shellcheck=0.10.0"}}

// Time is GNU time, a layer with which the benchmark measures memory.
var Time = &Asset{Name: "time", Debs: []string{"time"}}

// The runtimes are layers of the simulated host. Each lies alone in
// /usr/libexec/runtimes/NAME, so that PATH can select it, and is linked as /usr/bin/NAME.
var (
	// Runc is Debian 12's runc 1.1.
	Runc = &Asset{
		Name: "runc", Debs: []string{"runc", "libseccomp2"},
		Finish: Script(placeRuntime + `rm usr/bin/runc; place usr/sbin/runc runc; ln -s ../bin/runc usr/sbin/runc`),
	}

	// RuncCurrent is runc 1.4.
	RuncCurrent = &Asset{
		Name: "runc-1.4", Conda: []string{"runc=1.4.1", "libseccomp=2.6.0"},
		Finish: Script(placeRuntime+`lib=usr/lib/runc-1.4; mkdir -p $lib; mv lib/libseccomp.so.* $lib
			"$1"/usr/bin/patchelf --force-rpath --set-rpath /$lib bin/runc
			place bin/runc runc-1.4`, patchelf),
	}

	// Crun is Debian 13's crun 1.21, which enforces device rules on cgroup v2 as
	// well. It needs that release's C library, and gets a private copy.
	Crun = &Asset{
		Name: "crun", Suite: "trixie",
		Debs: []string{"crun", "libc6", "libcap2", "libseccomp2", "libsystemd0", "libyajl2"},
		Finish: Script(placeRuntime+`lib=usr/lib/crun; mv usr/lib/x86_64-linux-gnu private; mv usr/bin/crun .
			rm -r etc usr; mkdir -p usr/lib; mv private $lib
			"$1"/usr/bin/patchelf --set-interpreter /$lib/ld-linux-x86-64.so.2 --force-rpath --set-rpath /$lib crun
			place crun crun`, patchelf),
	}

	// CrunOld is Debian 12's crun 1.8. On cgroup v2 it needs CAP_SYS_RESOURCE.
	CrunOld = &Asset{
		Name: "crun-1.8", Debs: []string{"crun", "libyajl2"},
		Finish: Script(placeRuntime + `place usr/bin/crun crun-1.8`),
	}

	patchelf = &Asset{Name: "patchelf", Debs: []string{"patchelf"}}
)

const placeRuntime = `place() {
	mkdir -p usr/bin usr/libexec/runtimes/$2; mv $1 usr/libexec/runtimes/$2/
	ln -s ../libexec/runtimes/$2/${1##*/} usr/bin/$2
}
`

// The engines are layers of the simulated host.
var (
	// DockerCurrent is Debian 13's dockerd 26, without a client.
	DockerCurrent = &Asset{Name: "docker-26", Suite: "trixie", Debs: []string{"docker.io"}}

	// EntryTools has the programs that entry points use and DevImage lacks, as a layer over it.
	EntryTools = &Asset{Name: "entry-tools", Debs: []string{"passwd", "libsemanage2", "libsepol2", "gosu", "make"}}

	// DockerClient is Debian 13's docker command.
	DockerClient = &Asset{Name: "docker-cli-26", Suite: "trixie", Debs: []string{"docker-cli"}}

	// DockerOld is Debian 12's Docker 20.10, whose command has BuildKit's client built in.
	DockerOld = &Asset{Name: "docker-20.10", Debs: []string{"docker.io", "libdevmapper1.02.1"}}

	// DockerNext is Debian 14's dockerd and docker command, release 28 or later.
	DockerNext = &Asset{Name: "docker-next", Suite: "forky", Debs: []string{"docker.io", "docker-cli"}}

	// Buildx is the plugin through which the docker command reaches BuildKit.
	Buildx = &Asset{Name: "buildx", Suite: "trixie", Debs: []string{"docker-buildx"}}

	// Systemd is Debian 12's systemd 252, with dbus-daemon.
	Systemd = &Asset{
		Name: "systemd",
		Debs: []string{
			"systemd", "libsystemd-shared", "libsystemd0", "libip4tc2", "libkmod2", "libapparmor1",
			"dbus-daemon", "libdbus-1-3", "libexpat1",
		},
	}

	// Containerd is Debian 12's containerd 1.6, with ctr and Debian's config.toml.
	Containerd = &Asset{Name: "containerd-1.6", Debs: []string{"containerd"}}

	// ContainerdCurrent is Debian 14's containerd 2, with ctr. It has CDI and NRI.
	ContainerdCurrent = &Asset{Name: "containerd-2", Suite: "forky", Debs: []string{"containerd"}}

	// PodmanCurrent is Debian 13's Podman 5.4, to lay over Podman. It needs that
	// release's C library, and gets a private copy.
	PodmanCurrent = &Asset{
		Name: "podman-5.4", Suite: "trixie",
		Debs: []string{"podman", "netavark", "libc6", "libgpgme11t64", "libassuan9", "libgpg-error0", "libsqlite3-0", "libsubid5", "libbsd0"},
		Finish: Script(`lib=usr/lib/podman-5.4; mv usr/lib/x86_64-linux-gnu $lib; rm -r etc usr/lib64/* usr/lib/systemd usr/share
			"$1"/usr/bin/patchelf --set-interpreter /$lib/ld-linux-x86-64.so.2 --force-rpath --set-rpath /$lib usr/bin/podman`, patchelf),
	}

	// Podman is Debian 12's Podman 4.3, for root and for simhost.User.
	Podman = &Asset{
		Name: "podman-4.3",
		Debs: []string{
			"podman", "conmon", "golang-github-containers-common", "golang-github-containers-image", "uidmap",
			"libsubid4", "libgpgme11", "libassuan0", "libdevmapper1.02.1", "libglib2.0-0",
		},
	}
)

// NVIDIA's own files. None of them may be committed.
var (
	// Driver is Debian's NVIDIA 535 driver without its kernel module, as a layer of the simulated host.
	Driver = &Asset{
		Name: "driver",
		Debs: []string{
			"nvidia-alternative", "glx-alternative-nvidia", "firmware-nvidia-gsp",
			// utility and compute
			"libnvidia-ml1", "libnvidia-cfg1", "nvidia-smi", "nvidia-driver-bin", "nvidia-persistenced", "nvidia-cuda-mps",
			"libcuda1", "libcudadebugger1", "libnvidia-ptxjitcompiler1", "libnvidia-nvvm4", "libnvidia-allocator1",
			"libnvidia-pkcs11-openssl3", "nvidia-opencl-icd", "nvidia-opencl-common",
			// video
			"libnvcuvid1", "libnvidia-encode1", "libnvidia-opticalflow1", "nvidia-vdpau-driver",
			// graphics, display and ngx
			"libglx-nvidia0", "libegl-nvidia0", "libgles-nvidia1", "libgles-nvidia2", "libnvidia-glcore", "libnvidia-eglcore",
			"libnvidia-glvkspirv", "libnvidia-rtcore", "libnvoptix1", "libnvidia-fbc1", "libnvidia-api1", "libnvidia-ngx1",
			"nvidia-egl-common", "nvidia-vulkan-common", "libnvidia-egl-gbm1", "libnvidia-egl-wayland1", "xserver-xorg-video-nvidia",
			// compat32
			"libcuda1:i386", "libnvidia-ml1:i386",
		},
		Finish: func(dir string) error {
			// A real host gets this file from libc6:i386.
			if err := Script(`mkdir -p etc/ld.so.conf.d
				echo /usr/lib/i386-linux-gnu >etc/ld.so.conf.d/i386-linux-gnu.conf`)(dir); err != nil {
				return err
			}
			return linkAlternatives(dir)
		},
	}

	// NVTX holds CUDA 12.9's NVTX headers in include/nvtx3, where include is a
	// link into targets/, as in a CUDA toolkit.
	NVTX = &Asset{
		Name: "nvtx", Conda: []string{"cuda-nvtx-dev=12.9.79"},
		Finish: Script(`ln -s targets/x86_64-linux/include include`),
	}

	// CUDACompat holds CUDA 12.9's forward-compatibility libraries (575.57.08) in cuda-compat/.
	CUDACompat = &Asset{Name: "cuda-compat", Conda: []string{"cuda-compat-impl=575.57.08"}}
)

// Root filesystems for containers.
var (
	// DevImage is Debian 12 with gcc, python3 and the libraries that the graphics driver needs.
	DevImage = &Asset{
		Name:      "image-dev",
		Bootstrap: []string{"gcc", "libc6-dev", "python3", "libx11-6", "libxext6", "libgbm1", "libwayland-client0"},
	}

	// GPULoaders holds the vendor-neutral loaders of GL, EGL, Vulkan and OpenCL, to copy over DevImage.
	GPULoaders = &Asset{Name: "gpu-loaders", Debs: []string{"libgl1", "libglx0", "libegl1", "libglvnd0", "libvulkan1", "ocl-icd-libopencl1"}}

	// GlibcImage is Debian 12's C library, with ldconfig and a loader cache, and busybox.
	GlibcImage = &Asset{
		Name: "image-glibc", Debs: []string{"base-files", "libc6", "libc-bin", "libgcc-s1", "busybox"},
		Finish: Script(finishImage+`usr/sbin/ldconfig -r .`, busybox),
	}

	// CompilerImage is GlibcImage with as much of gcc as builds a C program. Engines
	// copy an image, and this is a fifth of DevImage's size.
	CompilerImage = &Asset{
		Name: "image-compiler",
		Debs: []string{
			"base-files", "libc6", "libc-bin", "libgcc-s1", "busybox", "libc6-dev", "linux-libc-dev",
			"gcc-12", "cpp-12", "libgcc-12-dev", "libisl23", "libmpc3", "libmpfr6", "libgmp10", "libzstd1", "zlib1g",
			"binutils", "binutils-x86-64-linux-gnu", "libbinutils", "libctf0", "libjansson4",
		},
		Finish: Script(finishImage+`rm -f usr/bin/*lto-dump* usr/bin/*gold usr/bin/*dwp usr/lib/gcc/*/12/lto1 usr/lib/gcc/*/12/lib*san.a
			ln -s gcc-12 usr/bin/gcc; usr/sbin/ldconfig -r .`, busybox),
	}

	// BusyboxImage is a static busybox, with no C library and no loader.
	BusyboxImage = &Asset{Name: "image-busybox", Debs: []string{"busybox-static"}, Finish: Script(finishImage, busybox)}

	// Musl is the musl C library, which is also its loader.
	Musl = &Asset{Name: "musl", Debs: []string{"musl"}}

	// ARM64Image is GlibcImage for arm64, without a loader cache.
	ARM64Image = &Asset{
		Name: "image-arm64", Debs: []string{"base-files:arm64", "libc6:arm64", "libc-bin:arm64", "libgcc-s1:arm64", "busybox:arm64"},
		Finish: Script(finishImage, busybox),
	}

	busybox = &Asset{Name: "busybox", Debs: []string{"busybox-static"}}
)

const finishImage = `rm -r ` + controlDir + ` usr/share/doc usr/share/man
mkdir -p dev proc sys root run tmp; chmod 1777 tmp
echo root:x:0:0:root:/root:/bin/sh >etc/passwd; echo root:x:0: >etc/group
for name in $("$1"/bin/busybox --list); do [ -e bin/$name ] || ln -s busybox bin/$name; done
`
