package assets

// What it takes to test other architectures, beside ARM64Image.
var (
	// PPC64Image is ARM64Image for ppc64le.
	PPC64Image = &Asset{
		Name: "image-ppc64le", Debs: []string{"base-files:ppc64el", "libc6:ppc64el", "libc-bin:ppc64el", "libgcc-s1:ppc64el", "busybox:ppc64el"},
		Finish: Script(finishImage, busybox),
	}

	// ARM64Driver and PPC64Driver hold the two main libraries of Debian's 535 driver.
	ARM64Driver = &Asset{Name: "driver-arm64", Debs: []string{"libcuda1:arm64", "libnvidia-ml1:arm64"}}
	PPC64Driver = &Asset{Name: "driver-ppc64le", Debs: []string{"libnvidia-tesla-535-cuda1:ppc64el", "libnvidia-tesla-535-ml1:ppc64el"}}

	// Emulators holds usr/bin/qemu-aarch64-static and qemu-ppc64le-static.
	Emulators = &Asset{
		Name: "qemu", Debs: []string{"qemu-user-static"},
		Finish: Script(`find usr/bin ! -type d ! -name qemu-aarch64-static ! -name qemu-ppc64le-static -delete`),
	}
)
