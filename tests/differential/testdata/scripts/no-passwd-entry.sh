# The home is /, which the process cannot write.
#: caches private shared
#: start 12345
#: unwritable always
use-caches
