# A hardened pod has a mount for each directory that it writes.
#: roots read-only
#: caches private shared
#: tmpfs /tmp
#: volume /home/user 1000 700
#: start 1000
use-caches
save /tmp/ready
find ~ -type f | sort
