package simhost

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/gpuhook/gpuhook/tests/assets"
)

// ReadFile reads a file of the host.
func (h *Host) ReadFile(path string) (string, error) {
	var data []byte
	err := h.Do(func() (err error) {
		data, err = os.ReadFile(path)
		return err
	})
	return string(data), err
}

// WriteFile writes a file of the host, and creates the folders above it.
func (h *Host) WriteFile(path, content string, mode fs.FileMode) error {
	return h.Do(func() error {
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		// A child that another test forked meanwhile would hold the file open until
		// its exec, and running the file would fail with "text file busy".
		if mode&0o111 != 0 {
			syscall.ForkLock.RLock()
			defer syscall.ForkLock.RUnlock()
		}
		return errors.Join(os.WriteFile(path, []byte(content), mode), os.Chmod(path, mode))
	})
}

// CopyIn copies a regular file of the machine, such as one in a test's temporary folder, into the host.
func (h *Host) CopyIn(machinePath, path string) error {
	info, err := os.Stat(machinePath)
	if err != nil {
		return err
	}
	data, err := os.ReadFile(machinePath)
	if err != nil {
		return err
	}
	return h.WriteFile(path, string(data), info.Mode())
}

// WriteConfig writes gpuhook's settings.
func (h *Host) WriteConfig(toml string) error {
	return h.WriteFile("/etc/gpuhook/config.toml", toml, 0o644)
}

// AssetDir fetches an asset if need be, and returns the read-only folder where every host shows it.
func AssetDir(a *assets.Asset) (string, error) {
	dir, err := a.Dir()
	if err != nil {
		return "", err
	}
	return private + "/assets/" + filepath.Base(dir), nil
}
