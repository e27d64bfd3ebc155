# If ~/.cache exists, the link lands inside it and downloads miss the volume.
#: volume /data 1000 777
#: start 0 1000
ln -sfn /data ~/.cache
use-caches
readlink ~/.cache
find /data -type f | sort
