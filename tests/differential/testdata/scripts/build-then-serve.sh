# A model is baked in as root and served by anyone, also from a read-only root.
#: roots writable read-only
#: env HF_HOME=/opt/hf
#: build 0
save "$HF_HOME/hub/model.bin"
chmod -R a+rX "$HF_HOME"
#: start 1000 12345
cat "$HF_HOME/hub/model.bin"
ls -AR "$HF_HOME"
