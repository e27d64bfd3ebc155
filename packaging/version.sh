#!/bin/sh
# Usage: version.sh DESCRIPTION
# Turns the output of "git describe" into a version that dpkg and rpm accept and order alike.
set -eu
case $1 in
[0-9]*.[0-9]* | v[0-9]*.[0-9]*)
	# Commits after a tag (-4-gabc1234) sort after it, and a pre-release (-rc.1) before the release.
	echo "${1#v}" | sed -E 's/-dirty$/+dirty/; s/-([0-9]+)-g([0-9a-f]+)/+\1.g\2/; s/^([0-9.]+)-/\1~/'
	;;
*)
	# With no tag, the time of the commit gives the order. A shallow clone cannot count commits.
	echo "0.0.0+$(date -u -d "@${SOURCE_DATE_EPOCH:?}" +%Y%m%d%H%M%S).$1"
	;;
esac | tr -c 'A-Za-z0-9.+~\n' .
