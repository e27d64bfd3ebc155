package symlink

import "testing"

func TestFollow(t *testing.T) {
	links := map[string]string{
		"/lib": "usr/lib", "/usr/lib/a.so": "a.so.1", "/usr/lib/a.so.1": "/missing/a",
		"/out": "../../etc", "/loop": "loop", "/grows": "grows/grows",
	}
	for file, want := range map[string]string{
		"/":            "/",
		"/plain//a/./": "/plain/a",
		"/lib/a.so":    "/missing/a",
		"/lib/../bin":  "/usr/bin",
		"/out/passwd":  "/etc/passwd",
		"/loop/a":      "/loop/a",
		"/grows":       "/grows",
	} {
		if got := Follow(file, func(file string) string { return links[file] }); got != want {
			t.Errorf("%s leads to %s, want %s", file, got, want)
		}
	}
}
