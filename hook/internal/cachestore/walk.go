package cachestore

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// walker visits a tree of any depth with one descriptor. It comes back up by
// "..", and checks that this is the directory that it went down from.
type walker struct {
	// remove deletes what is visited.
	remove bool
	bytes  int64
	// err is the first failure. The walk goes on where it can.
	err error
}

// level is a directory on the way down.
type level struct {
	name          string
	device, inode uint64
	// pending holds the directories in it that are yet to be visited.
	pending []string
}

var errMoved = errors.New("it was moved meanwhile")

// note ignores files that vanish, as they do in a cache that is in use.
func (w *walker) note(err error) {
	if w.err == nil && !errors.Is(err, fs.ErrNotExist) {
		w.err = err
	}
}

func (w *walker) walk(parent *os.File, name string) {
	dir, err := openFile(parent, ".", unix.O_PATH)
	if err != nil {
		w.note(err)
		return
	}
	defer func() { dir.Close() }()
	levels := []level{w.identify(dir, "")}
	w.visit(dir, name, &levels[0])
	for {
		here := &levels[len(levels)-1]
		if n := len(here.pending); n > 0 {
			name, here.pending = here.pending[n-1], here.pending[:n-1]
			if below := w.enter(dir, name); below != nil {
				dir.Close()
				dir = below
				levels = append(levels, w.read(dir, name))
			}
			continue
		}
		if len(levels) == 1 {
			return
		}
		name, levels = here.name, levels[:len(levels)-1]
		above, err := openFile(dir, "..", unix.O_PATH)
		if err != nil {
			w.note(fileError("leave", name, errMoved))
			return
		}
		dir.Close()
		dir = above
		if got, want := w.identify(dir, ""), levels[len(levels)-1]; got.device != want.device || got.inode != want.inode {
			w.note(fileError("leave", name, errMoved))
			return
		}
		if w.remove {
			w.note(fileError("remove", name, unix.Unlinkat(fd(dir), name, unix.AT_REMOVEDIR)))
		}
	}
}

func (w *walker) enter(dir *os.File, name string) *os.File {
	open := openDir
	if w.remove {
		open = forceDir
	}
	below, err := open(dir, name)
	w.note(err)
	return below
}

func (w *walker) identify(dir *os.File, name string) level {
	var st unix.Stat_t
	w.note(fileError("find", name, unix.Fstat(fd(dir), &st)))
	return level{name: name, device: st.Dev, inode: st.Ino}
}

// read visits the names in a directory, a few at a time.
func (w *walker) read(dir *os.File, name string) level {
	l := w.identify(dir, name)
	for {
		names, err := readNames(dir, 1024)
		for _, name := range names {
			w.visit(dir, name, &l)
		}
		if err != nil || len(names) == 0 {
			w.note(fileError("list", name, errors.Unwrap(err)))
			return l
		}
	}
}

// visit never opens a file, so a FIFO cannot block it.
func (w *walker) visit(dir *os.File, name string, in *level) {
	st, err := lstat(dir, name)
	switch {
	case err != nil:
		w.note(err)
	case st.Mode&unix.S_IFMT == unix.S_IFDIR:
		w.bytes += st.Blocks * 512
		in.pending = append(in.pending, name)
	case w.remove:
		w.note(fileError("remove", name, unix.Unlinkat(fd(dir), name, 0)))
	default:
		// Each name of a file with several counts for its share.
		w.bytes += st.Blocks * 512 / max(int64(st.Nlink), 1)
	}
}
