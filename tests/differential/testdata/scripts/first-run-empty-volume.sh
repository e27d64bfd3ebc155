# A volume is seeded only while it is empty.
#: roots writable read-only
#: caches private shared
#: volume /data 1000 755
#: env HOME=/data HF_HOME=/data/hf NUMBA_CACHE_DIR=/data/numba
#: start 0 1000
if [ -z "$(ls -A /data)" ]; then
	echo seeding
	cp -r /opt/app/defaults/. /data
fi
cat /data/settings.ini
