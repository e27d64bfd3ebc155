save "${NUMBA_CACHE_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/numba}/sum.nbi"
