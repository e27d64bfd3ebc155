# Makes the top layer of the image that every script starts from.

# UID 1000 has an account and a home. UID 12345 has neither.
useradd --create-home --uid 1000 user

# save FILE... stands for a tool that makes its directory and writes a file there.
cat >/usr/bin/save <<'END'
#!/bin/sh -e
for file; do
	mkdir -p "${file%/*}"
	echo "${file##*/}" >"$file"
done
END

# use-caches writes a file where each of the common tools would.
cat >/usr/bin/use-caches <<'END'
#!/bin/sh -e
cache=${XDG_CACHE_HOME:-$HOME/.cache}
save "${HF_HOME:-$cache/huggingface}/hub/model.bin" \
	"${TRITON_CACHE_DIR:-${TRITON_HOME:-$HOME}/.triton/cache}/3f9a/kernel.cubin" \
	"${CUDA_CACHE_PATH:-$HOME/.nv/ComputeCache}/index" \
	"${PYTORCH_KERNEL_CACHE_PATH:-$cache/torch/kernels}/abs_arch8.0" \
	"${TORCH_EXTENSIONS_DIR:-$cache/torch_extensions}/py311/fused/fused.so"
echo "used the caches"
END
chmod 755 /usr/bin/save /usr/bin/use-caches

# A library with a Makefile, and a Debian package of it.
mkdir -p /usr/src/greet
cd /usr/src/greet
echo 'const char *greet(void);' >greet.h
echo 'const char *greet(void) { return "hello"; }' >greet.c
printf '#include <stdio.h>\n#include "greet.h"\nint main(void) { puts(greet()); }\n' >main.c
cat >Makefile <<'END'
PREFIX = /usr/local
greet: main.c libgreet.so.1
	$(CC) -o $@ $^
libgreet.so.1: greet.c
	$(CC) -shared -fPIC -Wl,-soname,$@ -o $@ $<
install: greet
	install -D -t $(PREFIX)/bin greet
	install -D -m 644 -t $(PREFIX)/lib libgreet.so.1
	install -D -m 644 -t $(PREFIX)/include greet.h
	ln -sf libgreet.so.1 $(PREFIX)/lib/libgreet.so
END
make -s install PREFIX=/tmp/package/usr
mkdir /tmp/package/DEBIAN
printf 'Package: greet\nVersion: 1\nArchitecture: all\nMaintainer: nobody\nDescription: a test\n' >/tmp/package/DEBIAN/control
echo 'activate-noawait ldconfig' >/tmp/package/DEBIAN/triggers
dpkg-deb -Znone --build /tmp/package /usr/src/greet.deb
rm -r /tmp/package

# A Python package, and an application's own files.
mkdir -p /usr/src/wheel/trainer
echo 'print("trainer 1.0")' >/usr/src/wheel/trainer/__init__.py
save /opt/app/defaults/settings.ini /opt/app/models/base.bin
