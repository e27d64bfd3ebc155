# The usual way to give a user a cache outside its home.
#: env HF_HOME=/models TRITON_CACHE_DIR=/var/cache/triton
#: build 0
mkdir "$HF_HOME" "$TRITON_CACHE_DIR"
chown user: "$HF_HOME" "$TRITON_CACHE_DIR"
#: build 1000
use-caches
#: check 0
find /models /var/cache/triton -printf '%u %m %p\n' | sort
