# The account takes the IDs that the host's user has.
#: caches private shared
#: volume /config 0 755
#: env PUID=1234 PGID=2345 HOME=/home/user
#: start 0
groupmod -o -g "$PGID" user
usermod -o -u "$PUID" user
chown -R user:user /config "$HOME"
exec gosu user sh -ec 'id; use-caches; save /config/state'
