#!/bin/sh
# Usage: nvtx.sh NVTX_DIR OUT
# Copies the NVTX headers and their licence to OUT/nvtx3. It refuses headers
# under any other licence, such as those of older CUDA toolkits.
set -eu
umask 022
from=$1 out=$2/nvtx3 here=$(dirname "$0")

[ ! -d "$from/nvtx3" ] || from=$from/nvtx3
if [ ! -f "$from/nvToolsExt.h" ] || [ ! -d "$from/nvtxDetail" ]; then
	echo "NVTX_DIR=$1 has no nvtx3/nvToolsExt.h: name the include folder of NVTX 3 or of a CUDA toolkit" >&2
	exit 1
fi
headers=$(cd "$from" && find -L . -type f \( -name '*.h' -o -name '*.hpp' \))
echo "$headers" | while read -r header; do
	if ! head -n 40 "$from/$header" | grep -Eq 'SPDX-License-Identifier: Apache-2\.0|Licensed under the Apache License'; then
		echo "$from/${header#./} is not under the Apache licence: use the headers of the NVTX project, or of CUDA 12.9 or later" >&2
		exit 1
	fi
	install -D -m 644 "$from/$header" "$out/$header"
done
cat "$here/LICENSE" "$here/LLVM-exception.txt" >"$out/LICENSE.txt"
