# The user cannot make this directory. With a GPU it can, and the model must then be in the layer.
#: env HF_HOME=/srv/hf
#: build 1000
#: unwritable always
save "$HF_HOME/hub/model.bin"
#: check 1000
cat "$HF_HOME/hub/model.bin"
