#: caches private shared
#: start 0
mkdir -p /usr/local/include/nvtx3
echo '#define MARKS 7' >/usr/local/include/nvtx3/marks.h
printf '#include <nvtx3/marks.h>\nMARKS\n' | gcc -E -P -
