#: volume /data 0 1777
#: env XDG_CACHE_HOME=/data/cache
#: start 0
exec setpriv --reuid 12345 --regid 12345 --clear-groups save /data/cache/pip/wheel.whl /data/cache/torch/kernels/k
