#!/bin/sh
# Usage: [PREFIX=/usr/local] [DESTDIR=] [NVTX_DIR=] [NVIDIA_COMPAT=1] install.sh [uninstall]
# Installs the gpuhook that lies beside this script, or removes an installed one.
set -eu
umask 022
here=$(dirname "$0")
prefix=${PREFIX:-/usr/local}
prefix=${prefix%/}
destdir=${DESTDIR:-}
root=$destdir$prefix
# One path a line, relative to the prefix.
manifest=$root/share/gpuhook/installed-files
config=$destdir/etc/gpuhook/config.toml

die() {
	echo "$*" >&2
	exit 1
}

systemd() {
	# systemd reads units under no other prefix.
	case $prefix in /usr | /usr/local) ;; *) return 0 ;; esac
	if [ -z "$destdir" ] && [ -d /run/systemd/system ]; then
		systemctl "$@" || true
	fi
}

# Prints NAME:TARGET for each name of NVIDIA's toolkit, if they are wanted or already installed.
compat_links() {
	if [ "${NVIDIA_COMPAT:-0}" != 0 ] || grep -qsx bin/nvidia-ctk "$manifest"; then
		echo nvidia-container-runtime-hook:gpuhook-prestart nvidia-container-runtime:gpuhook-runtime \
			nvidia-container-cli:gpuhook nvidia-ctk:gpuhook nvidia-cdi-hook:gpuhook-prestart
	fi
}

# stage DIR lays out the new files, so that a failure leaves the prefix as it was.
stage() {
	mkdir "$1/bin"
	for program in gpuhook gpuhook-nvml gpuhook-prestart gpuhook-runtime; do
		cp "${PROGRAMS_DIR:-$here/bin}/$program" "$1/bin/"
		chmod 755 "$1/bin/$program"
	done
	cp -R --preserve=mode "$here/lib" "$here/share" "$1/"
	find "$1/lib" "$1/share/containers" -type f -exec sed -i "s|/usr/bin/gpuhook|$prefix/bin/gpuhook|" {} +
	[ -z "${NVTX_DIR:-}" ] || "$here/nvtx.sh" "$NVTX_DIR" "$1/share/gpuhook/include"
	for link in $(compat_links); do
		old=$root/bin/${link%:*}
		# An earlier version may have linked the name to another of our programs.
		[ ! -e "$old" ] || readlink "$old" | grep -Eqx 'gpuhook(-prestart|-runtime)?' || die "$old is not gpuhook's: remove NVIDIA's toolkit first"
		ln -s "${link#*:}" "$1/bin/${link%:*}"
	done
}

install_all() {
	{ mkdir -p "$root/bin" "$root/share/gpuhook" && [ -w "$root/bin" ]; } || die "$root is not writable: use sudo, or set PREFIX"
	staged=$(mktemp -d "$root/share/gpuhook/.new.XXXXXX")
	trap 'rm -rf "$staged"' EXIT
	stage "$staged"
	# Sorted, so that a link is replaced after the program that it will lead to.
	files=$(cd "$staged" && find bin lib share ! -type d | sort)
	# What an earlier version installed stays on the list.
	touch "$manifest"
	echo "$files" | sort -u -o "$manifest" - "$manifest"
	echo "$files" | while read -r file; do
		mkdir -p "$root/${file%/*}"
		# Containers may be starting, so each file is replaced by a rename in its own directory.
		cp -P --preserve=mode --remove-destination "$staged/$file" "$root/$file.new"
		mv -fT "$root/$file.new" "$root/$file"
	done
	if [ ! -e "$config" ] && [ ! -L "$config" ]; then
		install -D -m 644 "$here/config.toml" "$config" 2>/dev/null || echo "$config cannot be written; gpuhook needs none."
	fi
	systemd daemon-reload
	systemd start gpuhook-cache-prune.timer
	echo "Installed gpuhook in $root. Next: gpuhook configure docker|containerd|podman|crio"
}

uninstall_all() {
	[ -f "$manifest" ] || die "$manifest is missing: give the PREFIX and DESTDIR that gpuhook was installed with"
	[ -w "$root/bin" ] || die "$root is not writable: use sudo"
	if [ -z "$destdir" ] && [ -x "$root/bin/gpuhook" ] && [ -x "$root/share/gpuhook/deregister" ]; then
		"$root/bin/gpuhook" warn-of-containers "$root/bin/gpuhook-runtime" || echo "warning: running containers were not checked" >&2
		"$root/share/gpuhook/deregister" "$root/bin" nvidia
		"$root/share/gpuhook/deregister" "$root/bin" all
	fi
	for link in "$destdir"/etc/systemd/system/*.wants/gpuhook-*; do
		case $(readlink "$link") in "$prefix"/lib/*) rm "$link" ;; esac
	done
	systemd stop gpuhook-cache-prune.timer
	while read -r file; do
		# The toolkit may have taken its names back.
		case $file in bin/nvidia-*) readlink "$root/$file" | grep -q '^gpuhook' || continue ;; esac
		rm -f "$root/$file"
	done <"$manifest"
	rm "$manifest"
	find "$root/share/gpuhook" -type d -empty -delete
	systemd daemon-reload
	echo "Removed gpuhook from $root. Its settings in ${config%/*} stay."
}

case $prefix in
*[!A-Za-z0-9/._+@-]* | [!/]*) die "PREFIX=$prefix: need an absolute path of letters, digits and /._+@- (it goes into unit files)" ;;
esac
case ${1:-install} in
install) install_all ;;
uninstall) uninstall_all ;;
*) die "usage: [PREFIX=/usr/local] [DESTDIR=] [NVTX_DIR=] [NVIDIA_COMPAT=1] $0 [uninstall]" ;;
esac
