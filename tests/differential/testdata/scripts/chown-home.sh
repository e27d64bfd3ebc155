#: caches private shared
#: start 0
use-caches
chown -R 1000:1000 ~
chmod -R go-rwx ~
find ~ ! -uid 1000
