# NVTX's own instructions are to copy its directory. That writes over our headers' names.
#: start 0
save /usr/src/nvtx3/nvToolsExt.h /usr/src/nvtx3/nvtxDetail/nvtxImpl.h
cp -r /usr/src/nvtx3 /usr/local/include/
echo '#define MINE 1' >/usr/local/include/nvtx3/nvtx3.hpp
#: check 0
cd /usr/local/include/nvtx3
cat nvToolsExt.h nvtxDetail/nvtxImpl.h nvtx3.hpp
