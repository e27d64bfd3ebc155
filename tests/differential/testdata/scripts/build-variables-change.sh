# Each step moves the cache on, and the last one cleans up.
#: env TORCH_EXTENSIONS_DIR=/build/extensions
#: build 0
save "$TORCH_EXTENSIONS_DIR/fused/fused.so"
#: env TORCH_EXTENSIONS_DIR=/opt/extensions
#: build 0
mv /build/extensions "$TORCH_EXTENSIONS_DIR"
rmdir /build
#: build 1000
cp -r "$TORCH_EXTENSIONS_DIR" ~/extensions
#: check 1000
find /opt/extensions ~/extensions | sort
