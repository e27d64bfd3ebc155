#!/bin/sh
# Builds the programs of a Git revision with that revision's own Makefile, and
# prints the directory that holds them. "make bench" runs it at the top of the tree.
set -eu
revision=$1

if ! commit=$(git rev-parse --quiet --verify --short=12 --end-of-options "$revision^{commit}"); then
	cat >&2 <<END
Cannot compare with "$revision": it is not a directory, and Git has no such revision here.
Fetch it (in a shallow clone: git fetch --unshallow --tags), give AGAINST= another revision or a
directory of built programs, or run "make bench AGAINST=" to measure this build alone.
END
	exit 1
fi

dir=$PWD/.build/against/$commit
if [ ! -d "$dir" ]; then
	# An interrupted run must not leave half a tree under the final name.
	rm -rf "$dir.new"
	mkdir -p "$dir.new"
	git archive -o "$dir.tar" "$commit"
	tar -xf "$dir.tar" -C "$dir.new"
	rm "$dir.tar"
	mv "$dir.new" "$dir"
fi

# This runs every time, so that both builds come from the same version of Go.
echo "Building $revision in $dir" >&2
MAKEFLAGS='' make -s -C "$dir" programs VERSION="$commit" >&2
echo "$dir/bin"
