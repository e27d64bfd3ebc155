#: build 0
dpkg --log=/dev/null -i /usr/src/greet.deb
greet
#: build 0
dpkg --log=/dev/null --purge greet
ldconfig -p | grep -c greet || true
#: check 0
dpkg --audit
test ! -e /usr/bin/greet
