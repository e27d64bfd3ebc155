#: start 0
save /usr/src/nvtx3/nvToolsExt.h
rm -rf /usr/local/include/nvtx3
cp -r /usr/src/nvtx3 /usr/local/include/
ls /usr/local/include/nvtx3
