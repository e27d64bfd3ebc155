#: env TRITON_CACHE_DIR=/tmp/triton TORCHINDUCTOR_CACHE_DIR=/tmp/inductor
#: start 0 1000
rm -rfv "$TRITON_CACHE_DIR" "$TORCHINDUCTOR_CACHE_DIR" ~/.nv ~/.cache | sort
use-caches
