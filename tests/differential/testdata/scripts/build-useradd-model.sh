# The cache variable names a home that a later step creates. The model must be in the image.
#: env HF_HOME=/home/app/.cache/hf
#: build 0
useradd -m app
#: build 1001
save "$HF_HOME/hub/model.bin"
#: check 1001
cat "$HF_HOME/hub/model.bin"
ls -A ~
