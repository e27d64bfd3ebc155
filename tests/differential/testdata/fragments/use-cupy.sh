save "${CUPY_CACHE_DIR:-$HOME/.cupy/kernel_cache}/add.cubin"
