#!/bin/sh
# Usage: files.sh GENERATOR OUT
# Gathers in OUT all that is installed but the programs. Its lib and share go
# under a prefix; install.sh does that, and so do the packages.
set -eu
umask 022
generator=$1 out=$2 here=$(dirname "$0")
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git -C "$here" log -1 --format=%ct 2>/dev/null || date +%s)}
export SOURCE_DATE_EPOCH

put() {
	mode=$1 dir=$out/$2
	shift 2
	install -D -m "$mode" -t "$dir" "$@"
}

rm -rf "$out"
"$generator" "$out/share"
put 644 share/man/man1 "$here"/man/*.1
put 644 share/man/man5 "$here"/man/*.5
{
	echo .nf
	sed 's/\\/\\e/g; s/-/\\-/g' "$here/config.toml"
	echo .fi
} >>"$out/share/man/man5/gpuhook-config.5"
gzip -9n "$out"/share/man/*/*
mkdir -p "$out/share/doc/gpuhook"
(cd "$here/.." && CGO_ENABLED=1 go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}}@{{.Version}} {{.Dir}}{{end}}{{end}}' \
	./cmd/gpuhook ./cmd/gpuhook-*) >"$out/modules"
{
	echo "go $(go env GOROOT)"
	sort -u "$out/modules"
} | while read -r module dir; do
	for file in "$dir"/LICEN[CS]E* "$dir"/[Ll]icen[cs]e.* "$dir"/COPYING* "$dir"/NOTICE*; do
		case $file in *.go) continue ;; esac
		[ ! -f "$file" ] || printf '==== %s: %s\n\n%s\n\n' "$module" "${file##*/}" "$(cat "$file")"
	done
done | gzip -9n >"$out/share/doc/gpuhook/third-party.txt.gz"
rm "$out/modules"
put 644 share/containers/oci/hooks.d "$here/hooks.d/gpuhook.json"
put 644 lib/systemd/system "$here"/systemd/*.service "$here"/systemd/*.timer
mkdir "$out/lib/systemd/system/timers.target.wants"
ln -s ../gpuhook-cache-prune.timer "$out/lib/systemd/system/timers.target.wants/"
put 755 share/gpuhook "$here/deregister"
put 644 . "$here/config.toml" "$here/../LICENSE" "$here/licenses/LLVM-exception.txt"
put 755 . "$here/nvtx.sh" "$here/install.sh"
