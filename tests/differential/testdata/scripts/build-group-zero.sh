# OpenShift's pattern: directories that group 0 can write, for whichever UID runs.
#: env HOME=/opt/app-root HF_HOME=/opt/app-root/hf
#: build 0
mkdir "$HOME"
chgrp -R 0 "$HOME"
chmod -R g=u "$HOME"
#: start 0
setpriv --reuid 12345 --regid 0 --clear-groups use-caches
