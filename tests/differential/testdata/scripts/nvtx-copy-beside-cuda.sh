# The image's CUDA toolkit has headers too, which must stay as they are.
#: image
save /usr/local/cuda/include/nvtx3/nvToolsExt.h /usr/src/nvtx3/nvToolsExt.h
echo mine >/usr/src/nvtx3/nvToolsExt.h
#: start 0
cp -r /usr/src/nvtx3 /usr/local/include/
cat /usr/local/include/nvtx3/nvToolsExt.h /usr/local/cuda/include/nvtx3/nvToolsExt.h
