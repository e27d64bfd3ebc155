# A volume is the user's own business, also where the process cannot write it.
#: roots writable read-only
#: volume /data 0 755
#: env HF_HOME=/data/hf TRITON_CACHE_DIR=/data
#: start 1000
#: exit 1
save "$HF_HOME/hub/model.bin"
