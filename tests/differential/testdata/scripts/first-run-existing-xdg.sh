# PyTorch can make its own directory under a base that exists, so the base stays empty.
#: volume /cache 1000 777
#: roots writable read-only
#: env XDG_CACHE_HOME=/cache
#: start 0 12345
ls -A /cache
save /cache/torch/kernels/k
