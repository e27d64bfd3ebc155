package main

import (
	"debug/buildinfo"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// fallbackPath is searched after PATH, which Podman leaves empty for some calls.
const fallbackPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// findRuntime returns the first of programs that exists and is not this shim,
// which may be installed as "runc" to reach BuildKit.
func findRuntime(programs []string) (string, error) {
	self, err := os.Stat("/proc/self/exe")
	if err != nil {
		return "", fmt.Errorf("find the runtime: %w", err)
	}
	for _, path := range []string{os.Getenv("PATH"), fallbackPath} {
		if file := firstProgram(programs, filepath.SplitList(path), self); file != "" {
			return file, nil
		}
	}
	return "", fmt.Errorf("find the runtime: none of %q is installed, other than as this shim; install runc or crun, or name one in [runtime] programs", programs)
}

func firstProgram(programs, dirs []string, self os.FileInfo) string {
	for _, program := range programs {
		candidates := []string{program}
		if !strings.Contains(program, "/") {
			candidates = nil
			for _, dir := range dirs {
				candidates = append(candidates, filepath.Join(dir, program))
			}
		}
		for _, file := range candidates {
			// The working directory may be a bundle, so relative paths do not count.
			if !filepath.IsAbs(file) {
				continue
			}
			info, err := os.Stat(file)
			if err == nil && info.Mode().IsRegular() && unix.Access(file, unix.X_OK) == nil && !isShim(file, info, self) {
				return file
			}
		}
	}
	return ""
}

// isCrun goes by the program's name: crun, krun, crun-wasm and the like.
func isCrun(runtime string) bool {
	name := filepath.Base(runtime)
	return strings.HasPrefix(name, "crun") || name == "krun"
}

// isShim recognises this program and copies of it. Only a file of the very
// same size is opened.
func isShim(file string, info, self os.FileInfo) bool {
	if os.SameFile(info, self) {
		return true
	}
	if info.Size() != self.Size() {
		return false
	}
	build, err := buildinfo.ReadFile(file)
	return err == nil && filepath.Base(build.Path) == "gpuhook-runtime"
}
