#: needs volume
chown -R 1000 /data
