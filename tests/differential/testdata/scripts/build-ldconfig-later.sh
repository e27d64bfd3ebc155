# An image that was built with a GPU is extended on a machine with none.
#: build 0
make -s -C /usr/src/greet install
#: check 0
ldconfig
greet
ldconfig -p | grep greet
