package assets

// Kustomize holds bin/kustomize.
var Kustomize = &Asset{Name: "kustomize", Conda: []string{"kustomize=5.8.1"}}

// ContainerdNext is the daemon of containerd 2.4, to lay over ContainerdCurrent.
// It has NRI's validator, which no release in Debian or conda-forge has, so it is
// compiled; its own packages go unoptimized, as that is quicker.
var ContainerdNext = &Asset{
	Name: "containerd-2.4",
	Finish: Script(`mkdir -p etc usr/bin
		# Under sudo, leave no files of root's in the user's caches.
		[ -z "${SUDO_USER:-}" ] || export GOCACHE="$PWD/go/cache" GOMODCACHE="$PWD/go/modules"
		quick='-N -l -dwarf=false'
		GOBIN=$PWD/usr/bin CGO_ENABLED=0 go install -trimpath -tags=grpcnotrace,no_btrfs,no_devmapper,no_tracing,no_zfs -ldflags='-s -w' \
			-gcflags="k8s.io/...=$quick" -gcflags="github.com/containerd/containerd/...=$quick" -gcflags="go.opentelemetry.io/...=$quick" \
			github.com/containerd/containerd/v2/cmd/containerd@v2.4.3
		rm -rf go`),
}
