# Emptying a cache, unlike removing it, also works where it is shared.
#: caches private shared
#: env TRITON_CACHE_DIR=/var/tmp/triton
#: start 0 1000
mkdir -p "$TRITON_CACHE_DIR"
find "$TRITON_CACHE_DIR" -mindepth 1 -print -delete | sort
use-caches
