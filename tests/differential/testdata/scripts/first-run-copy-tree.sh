# cp nests the copy if its target exists.
#: env HF_HOME=/home/user/models
#: caches private shared
#: start 0 1000
[ -e "$HF_HOME/base.bin" ] || cp -r /opt/app/models "$HF_HOME"
find "$HF_HOME" | sort
