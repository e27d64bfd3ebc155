#: needs writable
chown -R 1000:1000 /usr/local
