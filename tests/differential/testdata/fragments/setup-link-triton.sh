#: needs home volume private
mkdir -p /data/triton-home
[ -d ~/.triton ] || ln -sfn /data/triton-home ~/.triton
