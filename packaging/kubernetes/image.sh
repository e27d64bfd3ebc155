#!/bin/bash
# Usage: [NVTX_DIR=...] image.sh PROGRAM_DIR ARCH VERSION OUTPUT [NOTICE...]
#
# Packs gpuhook's programs as the image localhost/gpuhook:latest, in an OCI
# archive that "docker load" reads too. The same programs give the same bytes.
# There is no base image: gpuhook-nvml runs only on the node, with its C library.
set -euo pipefail
[ $# -ge 4 ] || { echo "usage: $0 PROGRAM_DIR ARCH VERSION OUTPUT [NOTICE...]" >&2; exit 2; }
programs=$1 arch=$2 version=$3 output=$4
[[ $arch$version =~ ^[A-Za-z0-9.+~_-]+$ ]] || { echo "$0: ARCH and VERSION may hold only letters, digits and .+~_-" >&2; exit 2; }
name=localhost/gpuhook:latest media=application/vnd.oci.image

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work"/root/{bin,licenses} "$work/image/blobs/sha256" "$(dirname "$output")"

pack() {
	tar --create --format=ustar --sort=name --mtime="@${SOURCE_DATE_EPOCH:-0}" \
		--owner=0 --group=0 --numeric-owner --mode=u=rwX,go=rX --directory="$1" "${@:2}"
}
digest() { sha256sum <"$work/$1" | cut -d' ' -f1; }
# blob FILE TYPE stores a file, and prints the members of its descriptor.
blob() {
	cp "$work/$1" "$work/image/blobs/sha256/$(digest "$1")"
	echo "\"mediaType\":\"$media.$2\",\"digest\":\"sha256:$(digest "$1")\",\"size\":$(wc -c <"$work/$1")"
}
shopt -s inherit_errexit

install -m755 "$programs"/gpuhook{,-nvml,-prestart,-runtime} "$work/root/bin"
packaging=$(dirname "$0")/..
install -m644 "$packaging/../LICENSE" "${@:5}" "$work/root/licenses"
directories=(bin licenses) licences=Apache-2.0
if [ -n "${NVTX_DIR:-}" ]; then
	# nvtx.sh expects the licences beside it.
	cp "$packaging"/{nvtx.sh,../LICENSE,licenses/LLVM-exception.txt} "$work"
	sh "$work/nvtx.sh" "$NVTX_DIR" "$work/root/share/gpuhook/include"
	directories+=(share) licences+=' AND Apache-2.0 WITH LLVM-exception'
fi
pack "$work/root" "${directories[@]}" >"$work/layer.tar"
gzip --no-name <"$work/layer.tar" >"$work/layer"

cat >"$work/config" <<END
{"architecture":"$arch","os":"linux",
"config":{"Entrypoint":["/bin/gpuhook"],"Cmd":["--help"],"Env":["PATH=/bin"],
"Labels":{"org.opencontainers.image.version":"$version","org.opencontainers.image.licenses":"$licences"}},
"rootfs":{"type":"layers","diff_ids":["sha256:$(digest layer.tar)"]},"history":[{"created_by":"make image"}]}
END
config=$(blob config config.v1+json)
layer=$(blob layer layer.v1.tar+gzip)
cat >"$work/manifest" <<END
{"schemaVersion":2,"mediaType":"$media.manifest.v1+json","config":{$config},"layers":[{$layer}]}
END
manifest=$(blob manifest manifest.v1+json)
cat >"$work/image/index.json" <<END
{"schemaVersion":2,"mediaType":"$media.index.v1+json",
"manifests":[{$manifest,"platform":{"architecture":"$arch","os":"linux"},
"annotations":{"io.containerd.image.name":"$name","org.opencontainers.image.ref.name":"$name"}}]}
END
cat >"$work/image/manifest.json" <<END
[{"Config":"blobs/sha256/$(digest config)","RepoTags":["$name"],"Layers":["blobs/sha256/$(digest layer)"]}]
END
echo '{"imageLayoutVersion":"1.0.0"}' >"$work/image/oci-layout"

pack "$work/image" oci-layout index.json manifest.json blobs >"$output.new"
mv "$output.new" "$output"
