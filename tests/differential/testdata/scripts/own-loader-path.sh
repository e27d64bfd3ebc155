# CUDA images list these directories, and some put a library of their own there.
#: start 0
echo /usr/local/nvidia/lib64 >/etc/ld.so.conf.d/nvidia.conf
install -D -t /usr/local/nvidia/lib64 /usr/src/greet/libgreet.so.1
ldconfig
/usr/src/greet/greet
