# Rented GPU machines keep only /workspace, so each tool's directory is linked there.
#: volume /workspace 0 777
#: start 0 1000
for name in .triton .nv .cupy .cache; do
	mkdir -p "/workspace/$name"
	[ -e ~/"$name" ] || ln -s "/workspace/$name" ~/"$name"
done
use-caches
find /workspace -type f | sort
