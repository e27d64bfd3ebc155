# No variable may open a directory from which programs or libraries are loaded.
#: roots writable read-only
#: caches private shared
#: env HF_HOME=/usr/local/sbin TRITON_CACHE_DIR=/usr/local/lib/x86_64-linux-gnu
#: start 1000
for dir in "$HF_HOME" "$TRITON_CACHE_DIR"; do
	if save "$dir/ls" 2>/dev/null; then echo "wrote to $dir"; else echo "$dir is closed"; fi
done
stat -c '%u %a' "$HF_HOME"
