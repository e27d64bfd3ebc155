#: needs home volume private
mkdir -p /data/cache
[ -e ~/.cache ] || ln -s /data/cache ~/.cache
