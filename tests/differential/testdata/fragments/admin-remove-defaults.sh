#: needs writable
rm -rf /opt/app/defaults
