# The directory must get the mode that the tool gives it, and not 0777.
#: env TRITON_CACHE_DIR=/tmp/tc
#: start 0 1000 12345
save "$TRITON_CACHE_DIR/kernel.cubin"
stat -c '%u %a' "$TRITON_CACHE_DIR"
