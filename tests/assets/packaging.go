package assets

// The tools of "make packages". They need no root, and hold bin/nfpm and bin/zig.
var (
	// NFPM writes deb and rpm files.
	NFPM = &Asset{
		Name:   "nfpm-" + nfpmVersion,
		Finish: Script(`GOBIN=$PWD/bin go install github.com/goreleaser/nfpm/v2/cmd/nfpm@v` + nfpmVersion),
	}

	// Zig compiles C for either architecture against the symbols of an old glibc.
	Zig = &Asset{Name: "zig", Conda: []string{"zig=0.14.1"}, Dependencies: true}
)

const nfpmVersion = "2.48.0"

// What the packages are tested with.
var (
	// PackageTools is a layer with rpm, lintian and rpmlint.
	PackageTools = &Asset{
		Name: "package-tools", Debs: []string{"rpm", "lintian", "rpmlint"}, Dependencies: true,
	}

	// QEMU holds usr/bin/qemu-aarch64-static.
	QEMU = &Asset{
		Name: "qemu-aarch64", Debs: []string{"qemu-user-static"},
		Finish: Script(`find usr/bin ! -type d ! -name qemu-aarch64-static -delete`),
	}

	// OldGlibc holds CentOS 7's glibc 2.17 in x86_64-conda-linux-gnu/sysroot and aarch64-conda-linux-gnu/sysroot.
	OldGlibc = &Asset{Name: "glibc-2.17", Conda: []string{"sysroot_linux-64=2.17", "sysroot_linux-aarch64=2.17"}}
)
