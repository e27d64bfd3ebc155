#: needs writable
make -s -C /usr/src/greet install
