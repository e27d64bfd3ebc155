# The image holds a link whose target the entry point makes in the volume.
#: roots writable read-only
#: volume /data 1000 755
#: image
ln -s /data/cache /home/user/.cache
#: start 1000
[ -d /data/cache ] || { echo "first run"; mkdir /data/cache; }
save ~/.cache/huggingface/hub/model.bin ~/.cache/torch/kernels/k
