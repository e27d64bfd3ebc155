#: needs writable
chmod -R g+w /usr/local
