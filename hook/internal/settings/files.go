package settings

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

const maxFile = 1 << 20

// readFirst reads the first of files that exists, and returns its name also if
// it cannot be read.
func readFirst(files []string) (file string, data []byte, err error) {
	for _, file := range files {
		data, err := readText(file)
		if errors.Is(err, fs.ErrNotExist) {
			if err = danglingLink(file); err == nil {
				continue
			}
		}
		return file, data, err
	}
	return "", nil, nil
}

// danglingLink returns an error if a file is missing because it, or a directory
// above it, is a symlink to nothing. Someone meant there to be settings, perhaps
// on a file system that is not mounted yet, and the defaults restrict nothing.
func danglingLink(file string) error {
	for path := file; path != filepath.Dir(path); path = filepath.Dir(path) {
		target, err := os.Readlink(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil // It exists, and is no symlink.
		}
		if _, err := os.Stat(path); err == nil && path != file {
			return nil
		}
		return fmt.Errorf("%s is a dangling symlink to %q; restore its target, or remove the link", path, target)
	}
	return nil
}

// readText reads a file as editors save it.
func readText(file string) ([]byte, error) {
	f, err := os.OpenFile(file, syscall.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFile+1))
	switch {
	case err != nil:
		return nil, errors.Unwrap(err)
	case len(data) > maxFile:
		return nil, errors.New("larger than the limit of 1 MiB")
	case bytes.HasPrefix(data, []byte("\xff\xfe")), bytes.HasPrefix(data, []byte("\xfe\xff")):
		return nil, errors.New("line 1: the file is UTF-16; save it as UTF-8")
	}
	return bytes.TrimPrefix(data, []byte("\xef\xbb\xbf")), nil
}
