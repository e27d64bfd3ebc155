# A build of a bootable image installs other firmware of NVIDIA's.
#: build 0
save /lib/firmware/nvidia/tu102/gr/ctx.bin
#: check 0
cat /lib/firmware/nvidia/tu102/gr/ctx.bin
