# Some images hand over more than /usr/local.
#: start 0
mkdir -p /usr/lib/firmware
chown -R 1000 /usr/local /usr/lib/firmware /usr/src /etc/ld.so.conf.d /opt
chmod -R g+w /usr/local/*
stat -c '%u %n' /usr/local /usr/lib/firmware
