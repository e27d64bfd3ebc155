# The usual way around a missing account.
#: caches private shared
#: env HOME=/tmp/home
#: start 12345
mkdir -p "$HOME"
use-caches
