#!/bin/sh
# Assembles the GPU check kit in the new folder $1, from bin/ and this machine's
# C library. It needs no root.
set -eu
umask 022
here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "$1"
kit=$(cd "$1" && pwd)
image=$kit/image
mkdir "$kit/bin" "$image" "$image/etc"

for program in gpuhook gpuhook-nvml gpuhook-prestart gpuhook-runtime; do
	cp "$here/../../bin/$program" "$kit/bin"
done
CGO_ENABLED=0 go -C "$here" build -ldflags '-s -w' -o "$kit/gpu-check" .
# Without seccomp, runc needs no library but libc.
CGO_ENABLED=1 GOBIN=$kit/bin go install -tags netgo,osusergo,runc_nocriu \
	-ldflags '-s -w -linkmode external -extldflags -static' github.com/opencontainers/runc@v1.4.4

gcc -O -Wall -Werror -o "$image/check" "$here/image/check.c" -ldl
# What the check and the driver's libraries link, as plain files that any copy keeps.
loader=$(LC_ALL=C readelf -l "$image/check" | sed -n 's/.*interpreter: \(.*\)]/\1/p')
libraries=$(dirname "$(realpath "$(gcc -print-file-name=libc.so.6)")")
install -D "$loader" "$image$loader"
for name in libc.so.6 libm.so.6 libdl.so.2 libpthread.so.0 librt.so.1 libgcc_s.so.1; do
	install -D "$libraries/$name" "$image$libraries/$name"
done
echo "$libraries" >"$image/etc/ld.so.conf"
/sbin/ldconfig -X -r "$image"
