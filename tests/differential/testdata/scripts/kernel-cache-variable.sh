#: caches private shared
#: env PYTORCH_KERNEL_CACHE_PATH=/var/tmp/torch/kernels
#: start 0 1000
use-caches
ls "$PYTORCH_KERNEL_CACHE_PATH"
