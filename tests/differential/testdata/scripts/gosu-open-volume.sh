# Root drops to a user, and the cache is in a volume that anyone can write.
#: roots writable read-only
#: caches private shared
#: volume /data 0 777
#: env HF_HOME=/data/hf
#: start 0
exec gosu 1000 save "$HF_HOME/hub/model.bin"
