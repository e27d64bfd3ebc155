# A team's volume passes its group on to whatever is made in it.
#: volume /team 1000 2775
#: env HF_HOME=/team/hf TRITON_CACHE_DIR=/team/triton
#: start 0
umask 002
setpriv --reuid 12345 --regid 12345 --groups 1000 save "$HF_HOME/token" "$TRITON_CACHE_DIR/k"
stat -c '%u:%g %a %n' /team/*
