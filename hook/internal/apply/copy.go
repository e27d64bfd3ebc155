package apply

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/hook/internal/model"
)

// Only the NVTX headers are copied. There are some 30, of under 1 MiB in all.
const (
	maxCopyFiles = 256
	maxCopyBytes = 8 << 20
)

// copyDir copies a directory into the layer, and replaces no file that has content.
func (r *runner) copyDir(op *model.Operation) error {
	left := int64(maxCopyBytes)
	var buffer []byte
	// copyEntry copies a file, or returns the names in a directory.
	copyEntry := func(name string) (names []string, err error) {
		var data []byte
		if source := path.Join(op.Source, name); op.Action == model.CopyFromImage {
			data, names, err = r.readFromImage(source, left)
		} else {
			data, names, err = readFromHost(source, left, &buffer)
		}
		switch left -= int64(len(data)); {
		case errors.Is(err, unix.ENOENT) && name != op.Target: // A link to nothing is left out.
			return nil, nil
		case err != nil:
			return nil, err
		case data == nil:
			return names, r.root.Mkdir(path.Join(op.Path, name), op.Owner.WithMode(op.DirMode))
		}
		dir, err := r.dirs.open(path.Dir(path.Join(op.Path, name)))
		if err != nil {
			return nil, err
		}
		return nil, r.root.AsOwner(*op.Owner, func() error { return dir.AddFile(path.Base(name), data, op.Owner.Mode) })
	}

	queue := []string{""}
	for i := 0; i < len(queue); i++ {
		names, err := copyEntry(queue[i])
		if err != nil {
			return err
		}
		for _, name := range names {
			if name = path.Join(queue[i], name); name != op.Target {
				queue = append(queue, name)
			}
		}
		if len(queue) > maxCopyFiles {
			return fmt.Errorf("%.200q has more files than the limit of %d", op.Source, maxCopyFiles)
		}
	}
	_, err := copyEntry(op.Target)
	return err
}

// readFromImage reads with the process's rights, since every user can read the copy.
func (r *runner) readFromImage(file string, limit int64) (data []byte, names []string, err error) {
	err = r.root.AsUser(func() (err error) {
		if names, err = r.root.List(file, maxCopyFiles); errors.Is(err, unix.ENOTDIR) {
			data, err = r.root.ReadFile(file, limit)
		}
		return err
	})
	return data, names, err
}

// readFromHost returns a directory's names, or a file's content. It reuses
// buffer, because fresh memory costs a start more than the reading does.
//
//nolint:forbidigo // The host's files, which the settings choose.
func readFromHost(file string, limit int64, buffer *[]byte) (data []byte, names []string, err error) {
	f, err := os.OpenFile(file, unix.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	switch {
	case err != nil:
		return nil, nil, err
	case info.IsDir():
		names, err = f.Readdirnames(-1)
		return nil, names, err
	case !info.Mode().IsRegular() || info.Size() > limit:
		return nil, nil, fmt.Errorf("%s is not a regular file, or takes the headers past the limit of %d MiB", file, maxCopyBytes>>20)
	}
	// One byte more keeps an empty file's content from being nil.
	*buffer = slices.Grow(*buffer, int(info.Size())+1)
	data = (*buffer)[:info.Size()]
	_, err = io.ReadFull(f, data)
	return data, nil, err
}
