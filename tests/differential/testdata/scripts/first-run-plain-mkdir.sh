#: env TRITON_CACHE_DIR=/tmp/triton HF_HOME=/var/tmp/hf
#: start 0 1000
if [ ! -e ~/.ready ]; then
	mkdir ~/.cache ~/.triton ~/.nv "$TRITON_CACHE_DIR" "$HF_HOME"
	touch ~/.ready
fi
use-caches
