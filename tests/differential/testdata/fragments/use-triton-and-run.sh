# Triton loads what it has compiled.
kernel=${TRITON_CACHE_DIR:-${TRITON_HOME:-$HOME}/.triton/cache}/launcher/launcher.so
save "$kernel"
cat "$kernel"
