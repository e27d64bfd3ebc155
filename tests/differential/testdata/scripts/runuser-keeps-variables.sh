#: caches private shared
#: env TRITON_CACHE_DIR=/tmp/triton CUDA_CACHE_PATH=/var/tmp/cuda
#: start 0
runuser -u user -- use-caches
