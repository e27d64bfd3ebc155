#: caches private shared
#: start 0
cp -r /usr/src/greet /tmp/build
make -s -C /tmp/build install
rm -r /tmp/build
ldconfig
greet
