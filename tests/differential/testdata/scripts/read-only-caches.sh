#: roots read-only
#: caches private shared
#: start 0 1000 12345
#: unwritable always
use-caches
