# Images hand /usr/local to a user so that it can install packages.
#: caches private shared
#: start 0
chown -R 1000 /usr/local
gosu 1000 make -s -C /usr/src/greet install
stat -c '%u %n' /usr/local/include /usr/local/bin/greet
