#!/bin/bash
# Usage: VERSION=... ARCHES=... NFPM=... [NVTX_DIR=...] build.sh BUILD DIST
# Packs BUILD/files and the programs in BUILD/ARCH. "make packages" builds those first.
set -euo pipefail
umask 022
export LC_ALL=C
mkdir -p "$2"
here=$(realpath "$(dirname "$0")") build=$(realpath "$1") dist=$(realpath "$2")
[[ $NFPM != */* ]] || NFPM=$(realpath "$NFPM")

export SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git -C "$here" log -1 --format=%ct 2>/dev/null || date +%s)}
VERSION=$("$here/version.sh" "$VERSION")
# Both formats want an address. This domain is reserved, and takes no mail.
export VERSION MAINTAINER=${MAINTAINER:-'Local build with no maintainer <nobody@example.org>'}

# nfpm's files name their sources relative to this directory.
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
packages=(gpuhook-nvidia-compat)
if [ -n "${NVTX_DIR:-}" ]; then
	"$build/files/nvtx.sh" "$NVTX_DIR" "$work/include"
	find "$work/include" -exec touch -d "@$SOURCE_DATE_EPOCH" {} +
	packages+=(gpuhook-nvtx)
else
	echo 'NVTX_DIR is not set, so gpuhook-nvtx is left out.' >&2
fi
cd "$work"
cp -R --preserve=mode "$build/files" "$here"/{licenses,lint,scripts} .
mkdir out

# pack NAME writes a deb and an rpm.
pack() {
	gzip -9n >changelog.Debian.gz <<-EOF
		$1 ($VERSION-1) unstable; urgency=medium

		  * Build version $VERSION.

		 -- $MAINTAINER  $(date -uR -d "@$SOURCE_DATE_EPOCH")
	EOF
	cat >changelog.yaml <<-EOF
		- semver: $VERSION-1
		  date: $(date -u -d "@$SOURCE_DATE_EPOCH" +%FT%TZ)
		  packager: $MAINTAINER
		  changes: [{note: Build version $VERSION.}]
	EOF
	cat "$here/nfpm/common.yaml" "$here/nfpm/$1.yaml" >deb.yaml
	if [ "$1" = gpuhook ]; then
		find files/share/{doc,man} -type f | sed -E 's|files(.*)|\
  - {src: &, dst: /usr\1, packager: deb}\
  - {src: &, dst: /usr\1, packager: rpm, type: doc}|' >>deb.yaml
	fi
	{ cat deb.yaml; echo 'changelog: changelog.yaml'; } >rpm.yaml
	for format in deb rpm; do
		"$NFPM" package --config $format.yaml --packager $format --target out >/dev/null
	done
}

for package in "${packages[@]}"; do
	ARCH=all pack "$package"
done
for arch in $ARCHES; do
	rm -rf bin
	install -D -m 755 -t bin "$build/$arch"/*
	ARCH=$arch pack gpuhook
	name=gpuhook-$VERSION-linux-$arch
	cp -al files "$name"
	cp -al bin "$name/"
	tar --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" -czf "out/$name.tar.gz" "$name"
done

cd out
sha256sum -- gpuhook* >SHA256SUMS
# Packages of other versions would make "gpuhook_*.deb" ambiguous.
rm -f "$dist"/gpuhook*.{deb,rpm} "$dist"/gpuhook-*-linux-*.tar.gz
mv -- * "$dist/"
cut -d ' ' -f 3 "$dist/SHA256SUMS" | sed "s|^|$2/|"
