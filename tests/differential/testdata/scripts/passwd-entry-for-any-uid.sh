# A UID with no account adds one for itself.
#: caches private shared
#: env HOME=/home/any
#: image
chmod 666 /etc/passwd
install -d -m 777 "$HOME"
#: start 12345
whoami 2>/dev/null || echo "any:x:$(id -u):0::$HOME:/bin/sh" >>/etc/passwd
whoami
use-caches
