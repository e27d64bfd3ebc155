# A script that fails on purpose must fail in the same way.
#: roots writable read-only
#: volume /models 0 777
#: env HF_HOME=/models/hf
#: start 0 1000
#: exit 3
[ -d "$HF_HOME" ] || { echo "mount the models at $HF_HOME" >&2; exit 3; }
