# A toolchain's archive is unpacked over /usr/local, with its own NVTX headers.
#: image
make -s -C /usr/src/greet install PREFIX=/tmp/kit
save /tmp/kit/include/nvtx3/nvToolsExt.h
tar -C /tmp/kit --sort=name --mtime=@0 -cf /opt/kit.tar .
rm -r /tmp/kit
#: start 0
tar -C /usr/local -xf /opt/kit.tar
cat /usr/local/include/nvtx3/nvToolsExt.h
