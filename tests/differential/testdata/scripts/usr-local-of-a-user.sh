# The image has given /usr/local to its user, who installs there and tidies the modes.
#: image
mkdir -p /usr/local/include
chown -R 1000:1000 /usr/local
save /usr/src/nvtx3/nvToolsExt.h
#: start 1000
cp -r /usr/src/nvtx3 /usr/local/include/
mkdir -p /usr/local/nvidia/lib64
ln -sf /usr/src/greet/libgreet.so.1 /usr/local/nvidia/lib64/
chown -R 1000:1000 /usr/local
chmod -R go-w /usr/local
