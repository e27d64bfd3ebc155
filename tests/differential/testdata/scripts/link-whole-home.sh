#: volume /data 1000 755
#: env HOME=/home/app
#: start 0
ln -sfT /data "$HOME"
gosu 1000:1000 use-caches
ls -A /data
