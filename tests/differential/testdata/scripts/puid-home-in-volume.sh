# The home is the volume, and only its top is handed over.
#: caches private shared
#: volume /config 0 755
#: env PUID=911 HOME=/config
#: start 0
id abc >/dev/null 2>&1 || useradd -u "$PUID" -U -d /config -M abc
chown abc:abc /config
exec gosu abc use-caches
