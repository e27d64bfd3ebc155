#: start 0 1000
if [ -d ~/.cache ]; then
	rm -rf ~/.cache.old
	mv ~/.cache ~/.cache.old
fi
use-caches
ls -A ~
