#: caches private shared
#: volume /data 1000 755
#: env HF_HOME=/home/user/hf
#: start 0 1000
[ -L "$HF_HOME" ] || ln -s /data "$HF_HOME"
save "$HF_HOME/hub/model.bin"
cat /data/hub/model.bin
