# The volume is filled only while it is empty.
#: env XDG_CACHE_HOME=/data/.cache
#: volume /data 0 777
#: start 0 1000
[ -n "$(ls -A /data)" ] || { echo seeding; cp -r /opt/app/defaults /data/; }
cat /data/defaults/settings.ini
