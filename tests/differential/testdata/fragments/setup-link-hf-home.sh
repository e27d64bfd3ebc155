#: needs hf volume private
mkdir -p /data/models "${HF_HOME%/*}"
[ -e "$HF_HOME" ] || ln -s /data/models "$HF_HOME"
