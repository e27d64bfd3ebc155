# The entry point moves the temporary directory, and with it TorchInductor's cache, to a volume.
#: roots read-only
#: volume /data 0 777
#: start 0 1000
export TMPDIR=/data/tmp
save "${TORCHINDUCTOR_CACHE_DIR:-$TMPDIR/torchinductor_$(id -un)}/graph.py"
