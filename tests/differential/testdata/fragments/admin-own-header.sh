#: needs writable
install -D -m 644 /usr/src/greet/greet.h /usr/local/include/nvtx3/greet.h
