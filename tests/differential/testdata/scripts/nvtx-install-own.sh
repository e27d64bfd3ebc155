# A project installs its own release of the headers, under the same names as ours.
#: build 0
echo '#define OWN_NVTX 1' >/tmp/header
install -D -m 644 /tmp/header /usr/local/include/nvtx3/nvToolsExt.h
install -D -m 644 /tmp/header /usr/local/include/nvtx3/nvtxDetail/nvtxImpl.h
rm /tmp/header
#: start 1000
printf '#include <nvtx3/nvToolsExt.h>\nOWN_NVTX\n' | gcc -E -P -
#: check 0
cat /usr/local/include/nvtx3/nvToolsExt.h /usr/local/include/nvtx3/nvtxDetail/nvtxImpl.h
