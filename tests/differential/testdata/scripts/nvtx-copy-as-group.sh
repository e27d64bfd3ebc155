# The image opens /usr/local to a group, as for OpenShift.
#: image
mkdir -p /usr/local/include
chgrp -R 1000 /usr/local
chmod -R g=u /usr/local
#: start 1000
mkdir -p /usr/local/include/nvtx3
cat /usr/src/greet/greet.h >/usr/local/include/nvtx3/nvToolsExt.h
cat /usr/local/include/nvtx3/nvToolsExt.h
