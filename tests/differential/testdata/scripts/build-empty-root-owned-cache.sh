# The image made the directory as root and forgot to hand it over.
#: env HF_HOME=/home/user/.cache/hf
#: image
mkdir -p "$HF_HOME"
#: build 1000
#: unwritable always
save "$HF_HOME/hub/model.bin"
#: check 1000
cat "$HF_HOME/hub/model.bin"
