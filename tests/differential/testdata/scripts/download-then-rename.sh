# A download is renamed into place, which fails across mounts.
#: caches private shared
#: env HF_HOME=/home/user/.cache/hf
#: start 1000
save ~/partial/model.bin
rm -rf "$HF_HOME"
mkdir -p ~/.cache
python3 -Sc 'import os; os.rename(os.path.expanduser("~/partial"), os.environ["HF_HOME"])'
ln -f "$HF_HOME/model.bin" ~/model.bin
