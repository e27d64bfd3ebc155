#: volume /backup 0 777
#: caches private shared
#: start 0 1000
if [ -e /backup/cache.tar ]; then
	tar -C ~ -xf /backup/cache.tar
else
	use-caches
	tar -C ~ --sort=name --mtime=@0 -cf /backup/cache.tar .triton/cache/3f9a
fi
cat ~/.triton/cache/3f9a/kernel.cubin
