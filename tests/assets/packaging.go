package assets

// The tools of "make packages". They need no root.
var (
	// NFPM holds bin/nfpm, which writes deb and rpm files.
	NFPM = &Asset{
		Name:   "nfpm-" + nfpmVersion,
		Finish: Script(`GOBIN=$PWD/bin go install github.com/goreleaser/nfpm/v2/cmd/nfpm@v` + nfpmVersion),
	}

	// Toolchain holds bin/TRIPLET-gcc and CentOS 7's glibc 2.17 in TRIPLET/sysroot,
	// for x86_64-conda-linux-gnu and aarch64-conda-linux-gnu.
	Toolchain = &Asset{
		Name: "toolchain", Dependencies: true,
		Conda: []string{"gcc_impl_linux-64=14.3.0", "gcc_impl_linux-aarch64=14.3.0", "sysroot_linux-64=2.17", "sysroot_linux-aarch64=2.17"},
		// conda's specs would have every program search this folder for libraries.
		Finish: Script(`rm lib/gcc/*/*/specs`),
	}
)

const nfpmVersion = "2.48.0"

// What the packages are tested with.
var (
	// PackageTools is a layer with rpm, lintian and rpmlint.
	PackageTools = &Asset{
		Name: "package-tools", Debs: []string{"rpm", "lintian", "rpmlint"}, Dependencies: true,
	}
)
