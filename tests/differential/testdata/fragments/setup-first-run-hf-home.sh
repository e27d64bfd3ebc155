#: needs hf
[ -d "$HF_HOME" ] || { echo "fetching"; save "$HF_HOME/hub/base.bin"; }
