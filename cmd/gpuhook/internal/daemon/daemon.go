// Package daemon asks the engines that are running on this machine what they
// have loaded. It only reads, and it only ever dials local unix sockets.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

var (
	// ErrNotRunning means that no daemon listens at the socket.
	ErrNotRunning = errors.New("not running")
	// ErrRemote means that a variable names an address other than a local socket.
	ErrRemote = errors.New("is not a local socket")
)

// Info is the configuration that a daemon runs with.
type Info struct {
	Version string
	// Runtimes is by name. It is nil for a containerd without its CRI plugin.
	Runtimes map[string]Runtime
	Default  string
}

// Runtime is an OCI runtime that a daemon can use.
type Runtime struct {
	// Program is empty where the daemon's default applies.
	Program string
	// CgroupDriver is systemd, cgroupfs or none.
	CgroupDriver string
}

// Socket is where a daemon is expected.
type Socket struct {
	Path string
	// Variable is the one that named it, if any did.
	Variable string
	// remote is set if Variable names no local socket. Every question then fails with it.
	remote error
}

// Rootless reports whether the socket is in the calling user's runtime directory.
func (s Socket) Rootless() bool {
	return os.Geteuid() != 0 && strings.HasPrefix(s.Path, RuntimeDir()+"/")
}

// RuntimeDir is the directory of the calling user's sockets and runtime state.
func RuntimeDir() string {
	if dir := os.Getenv("XDG_RUNTIME_DIR"); filepath.IsAbs(dir) {
		return filepath.Clean(dir)
	}
	return "/run/user/" + strconv.Itoa(os.Geteuid())
}

// findSocket returns what variable names, else the first of paths that
// exists, else the first.
func findSocket(variable string, paths ...string) Socket {
	if value := os.Getenv(variable); value != "" {
		path := strings.TrimPrefix(value, "unix://")
		if !filepath.IsAbs(path) {
			// The value is left out, as an address may hold a password.
			return Socket{Variable: variable, remote: fmt.Errorf("%s %w", variable, ErrRemote)}
		}
		return Socket{Path: filepath.Clean(path), Variable: variable}
	}
	for _, path := range paths {
		if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
			return Socket{Path: path}
		}
	}
	return Socket{Path: paths[0]}
}

func (s Socket) dial(ctx context.Context) (net.Conn, error) {
	if s.remote != nil {
		return nil, s.remote
	}
	return new(net.Dialer).DialContext(ctx, "unix", s.Path)
}

// dialError tells a daemon that is down from one that we may not ask.
func (s Socket) dialError(err error) error {
	errno, ok := errors.AsType[unix.Errno](err)
	switch {
	case s.remote != nil:
		return s.remote
	case !ok:
	case errno == unix.ENOENT || errno == unix.ECONNREFUSED:
		err = ErrNotRunning
	default:
		err = errno
	}
	return fmt.Errorf("ask %s: %w", s.Path, err)
}
