# What is made for root under a user's home must serve that user.
#: caches private shared
#: env HOME=/home/user XDG_CACHE_HOME=/home/user/xdg
#: start 0
exec setpriv --reuid 1000 --regid 1000 --init-groups --inh-caps=-all sh -ec 'use-caches; save "$XDG_CACHE_HOME/pip/wheel.whl"'
