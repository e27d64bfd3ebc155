# A login shell has a home and variables other than the container's.
#: caches private shared
#: env HF_HOME=/opt/hf
#: start 0
su - user -c 'echo "$HOME"; use-caches'
test ! -e "$HF_HOME"
