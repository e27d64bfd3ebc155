package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/internal/symlink"
	"github.com/gpuhook/gpuhook/spec"
)

// config is the place of the configuration that the runtime will read.
type config struct {
	dir, file string
	// copied is set if file is our copy, in memory, of the one that the caller named.
	copied bool
}

var (
	errNoConfig = errors.New("the runtime cannot read it either")
	errNotAFile = errors.New("it is not a regular file, so gpuhook cannot look for a request in it, and gives the container nothing")
)

// findConfig may change the call, to name a copy of its --config.
func findConfig(call *call) (config, error) {
	c := config{dir: physicalPath(call.bundle)}
	c.file = filepath.Join(c.dir, "config.json")
	if call.namesConfig() {
		// crun resolves a relative --config before it changes to the bundle.
		c.file = physicalPath(call.config)
	}
	info, err := os.Stat(c.file)
	switch {
	case err != nil || info.IsDir():
		return c, errNoConfig
	// A pipe can be read only once, and a descriptor would still lead to the old file after an edit.
	case call.namesConfig() && (info.Mode().Type() == os.ModeNamedPipe || info.Mode().IsRegular() && namesDescriptor(c.file)):
		if err := c.copyToMemory(); err != nil {
			return c, fmt.Errorf("copy --config %s: %w", call.config, err)
		}
		call.replaceConfig(c.file)
	case !info.Mode().IsRegular():
		return c, errNotAFile
	}
	return c, nil
}

// physicalPath resolves ".." as the kernel will for the runtime. Package filepath
// would remove the name before it, which may be that of a symbolic link.
func physicalPath(path string) string {
	if !strings.Contains(path, "..") {
		return filepath.Clean(path)
	}
	if dir, err := syscall.Getwd(); err == nil && !filepath.IsAbs(path) {
		path = dir + "/" + path
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return path
}

// namesDescriptor reports whether file leads to an entry of /proc/PID/fd, as /dev/stdin does.
func namesDescriptor(file string) bool {
	isDescriptor := func(name string) bool {
		return strings.HasPrefix(name, "/proc/") && filepath.Base(filepath.Dir(name)) == "fd"
	}
	file, _ = filepath.Abs(file)
	return isDescriptor(symlink.Follow(file, func(name string) (target string) {
		// That last link would lead on to the descriptor's file.
		if !isDescriptor(name) {
			target, _ = os.Readlink(name)
		}
		return target
	}))
}

// copyToMemory leaves nothing behind, and keeps the container's variables off the disk.
func (c *config) copyToMemory() error {
	source, err := os.Open(c.file)
	if err != nil {
		return err
	}
	defer source.Close()
	// Without MFD_CLOEXEC, so that the runtime inherits it.
	fd, err := unix.MemfdCreate("config.json", 0)
	if err != nil {
		return os.NewSyscallError("memfd_create", err)
	}
	// The runtime keeps our process ID, so a path with it also serves the hook.
	pid, err := os.Readlink("/proc/self")
	if err != nil {
		return err
	}
	c.file, c.copied = fmt.Sprintf("/proc/%s/fd/%d", pid, fd), true
	target, err := os.OpenFile(c.file, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer target.Close()
	_, err = io.Copy(target, source)
	return err
}

func (c *config) save(bundle *spec.Bundle) error {
	if !c.copied {
		return bundle.Save()
	}
	return os.WriteFile(c.file, bundle.JSON(), 0)
}
