#: build 0
chown -R user:user /usr/local
#: build 1000
make -s -C /usr/src/greet install
install -D -m 644 /usr/src/greet/greet.h /usr/local/include/nvtx3/greet.h
#: check 1000
find /usr/local -type f -name "*greet*" -printf '%u %p\n' | sort
