package hook

import (
	"errors"
	"fmt"
	"path"

	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/hook/internal/rootfs"
)

// NVTX has some 30 headers, of under 1 MiB in all.
const (
	maxHeaderFiles = 256
	maxHeaderBytes = 8 << 20
)

// copyHeaders copies the NVTX headers into the layer, and replaces no file that has content.
func (a *applier) copyHeaders() error {
	left := int64(maxHeaderBytes)
	var buffer []byte
	// read returns a file's content, which is valid until the next call, or a directory's names.
	read := func(name string) (data []byte, names []string, err error) {
		if file := path.Join(a.headerCopy.dir, name); a.headerCopy.inImage {
			data, names, err = a.readImageHeader(file, left)
		} else {
			data, names, err = readHostHeader(file, left, &buffer)
		}
		left -= int64(len(data))
		return data, names, err
	}
	add := func(name string, data []byte) error {
		return a.inInheritedFolderOf(path.Join(headerDir, name), func(dir *rootfs.Dir, name string) error { return dir.AddFile(name, data) })
	}

	main := path.Base(mainHeader)
	queue := []string{""}
	for i := 0; i < len(queue); i++ {
		data, names, err := read(queue[i])
		if err == nil && data != nil {
			err = add(queue[i], data)
		}
		// A link to nothing is no header.
		if err != nil && (data != nil || !errors.Is(err, unix.ENOENT)) {
			return err
		}
		for _, name := range names {
			if name = path.Join(queue[i], name); name != main {
				queue = append(queue, name)
			}
		}
		if len(queue) > maxHeaderFiles {
			return fmt.Errorf("%.200q has more files than the limit of %d", a.headerCopy.dir, maxHeaderFiles)
		}
	}
	// The planner goes by this one, so a start that was killed before it is completed by the next.
	data, _, err := read(main)
	if err != nil {
		return err
	}
	return add(main, data)
}

// readImageHeader reads with the process's rights, since every user can read the copy.
func (a *applier) readImageHeader(file string, limit int64) (data []byte, names []string, err error) {
	err = a.root.AsUser(func() (err error) {
		if names, err = a.root.List(file, maxHeaderFiles); errors.Is(err, unix.ENOTDIR) {
			data, err = a.root.ReadFile(file, limit)
		}
		return err
	})
	return data, names, err
}
