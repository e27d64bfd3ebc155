# The image's models move to the volume once, and a link takes their place.
#: caches private shared
#: volume /data 0 755
#: env HF_HOME=/opt/app/models
#: start 0
if [ ! -L "$HF_HOME" ]; then
	mv "$HF_HOME" /data/models
	ln -s /data/models "$HF_HOME"
fi
ls "$HF_HOME/"
