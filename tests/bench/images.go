package main

import (
	"bytes"
	"fmt"
	"os"

	"github.com/gpuhook/gpuhook/tests/assets"
)

// manyLibraries is the small image with 5,000 more libraries in its loader cache.
var manyLibraries = &assets.Asset{Name: "image-5000-libraries", Finish: func(dir string) error {
	const seed = "libbench-0000.so.1"
	libraries := dir + "/usr/lib/x86_64-linux-gnu/"
	err := assets.Script(`cp -a "$1"/. .
		echo 'int f(void) { return 0; }' | gcc -shared -nostdlib -s -Wl,-z,noseparate-code,-z,norelro,-soname,`+seed+
		` -xc - -o usr/lib/x86_64-linux-gnu/`+seed, assets.GlibcImage)(dir)
	if err != nil {
		return err
	}
	library, err := os.ReadFile(libraries + seed)
	if err != nil {
		return err
	}
	for i := 1; i < 5000; i++ {
		name := fmt.Sprintf("libbench-%04d.so.1", i)
		if err := os.WriteFile(libraries+name, bytes.ReplaceAll(library, []byte(seed), []byte(name)), 0o644); err != nil {
			return err
		}
	}
	return assets.Script(`usr/sbin/ldconfig -r .; [ "$(usr/sbin/ldconfig -r . -p | grep -c libbench)" = 5000 ]`)(dir)
}}
