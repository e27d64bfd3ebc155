# The runtime makes ~/.cache, as root, for a volume below it.
#: roots writable read-only
#: caches private shared
#: volume /home/user/.cache/huggingface 1000 755
#: start 1000
save ~/.cache/huggingface/hub/model.bin
ls -R ~/.cache/huggingface
