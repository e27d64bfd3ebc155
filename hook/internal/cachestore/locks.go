package cachestore

import (
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/hook/internal/model"
)

// TorchExtensions is the one tool whose lock, before PyTorch 2.14, is a file's
// existence, so that a killed build makes every later one wait. The kernel drops
// the others' locks.
const TorchExtensions = model.TorchExtensions

const (
	buildLock = "lock"
	// maxBuilds bounds the names that a start looks at, whatever the cache holds.
	maxBuilds = 4096
)

// clearBuildLocks looks only where PyTorch builds: in NAME, or pyVERSION/NAME.
func (j *Joined) clearBuildLocks(tools *os.File, extensions string, k Key, busy bool) {
	budget, sure := maxBuilds, busy
	var search func(parent *os.File, name, at string, depth int)
	search = func(parent *os.File, name, at string, depth int) {
		dir, err := openDir(parent, name)
		if err != nil {
			return
		}
		defer dir.Close()
		if st, err := lstat(dir, buildLock); err == nil && depth > 0 && st.Mode&unix.S_IFMT == unix.S_IFREG {
			// Reading every mount table is slow, so it waits until there is a reason.
			if !sure {
				mounted, err := mountedCaches()
				busy, sure = err != nil || mounted[k.ID()], true
			}
			// The old lock is created with Python's default mode, 0777. From 2.14 on
			// the file is not executable, is held with flock(2), and stays after a good
			// build. It is still removed when it can be, as an older PyTorch would wait for it.
			removed := !busy && unix.Unlinkat(fd(dir), buildLock, 0) == nil
			switch file := path.Join(at, buildLock); {
			case st.Mode&unix.S_IXUSR == 0:
			case removed:
				j.Cleared = append(j.Cleared, file)
			default:
				j.Held = append(j.Held, file)
			}
		}
		if budget > 0 && (depth == 0 || depth == 1 && strings.HasPrefix(name, "py")) {
			names, _ := readNames(dir, budget)
			budget -= len(names)
			for _, name := range names {
				search(dir, name, path.Join(at, name), depth+1)
			}
		}
	}
	search(tools, extensions, "", 0)
}
