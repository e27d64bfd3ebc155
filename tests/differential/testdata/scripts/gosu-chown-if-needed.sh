# Database images hand over only the files that have another owner.
#: caches private shared
#: volume /data 0 700
#: env HF_HOME=/data/hf TRITON_CACHE_DIR=/data/triton
#: start 0
find /data ! -user user -print -exec chown user {} +
exec gosu user use-caches
