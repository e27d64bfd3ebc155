# The cache directory's absence is what says that the model must be fetched.
#: volume /data 0 777
#: caches private shared
#: env HF_HOME=/data/hf
#: roots writable read-only
#: start 0 12345
if [ ! -d "$HF_HOME" ]; then
	echo "fetching the model"
	save "$HF_HOME/hub/model.bin"
fi
cat "$HF_HOME/hub/model.bin"
