package driver

import (
	"encoding/binary"
	"hash/fnv"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	securejoin "github.com/cyphar/filepath-securejoin"
)

// A watch makes every look at the host's files that a search needs, and notes
// the paths whose state decided the result. While none of them changes, a new
// search would find the same.
type watch struct {
	seen   map[string]fs.FileInfo // nil for a path that is not there
	listed map[string][]string
	// fingerprints has a hash of the stat(2) result for each watched path. A path that ends in a slash
	// is a directory whose entries count, and not only its identity.
	fingerprints map[string]uint64
	// settled is when the newest watched change is old enough to be told from
	// the next one.
	began, settled time.Time
}

func newWatch() *watch {
	return &watch{
		seen: map[string]fs.FileInfo{}, listed: map[string][]string{}, fingerprints: map[string]uint64{},
		began: time.Now(),
	}
}

// Lstat makes a watch a securejoin.VFS. What cannot be read counts as absent.
func (w *watch) Lstat(name string) (fs.FileInfo, error) {
	name = path.Clean(name)
	info, ok := w.seen[name]
	if !ok {
		info = w.look(name)
		w.seen[name] = info
	}
	if info == nil {
		return nil, fs.ErrNotExist
	}
	return info, nil
}

// Readlink makes a watch a securejoin.VFS.
func (w *watch) Readlink(name string) (string, error) { return os.Readlink(name) }

func (w *watch) look(name string) fs.FileInfo {
	dir := path.Dir(name)
	if parent, ok := w.seen[dir]; ok && parent == nil {
		return nil
	}
	info, err := os.Lstat(name)
	if err != nil {
		// A missing name cannot appear without changing its directory.
		if _, covered := w.fingerprints[dir+"/"]; !covered {
			w.fingerprints[name] = 0
		}
		return nil
	}
	// A directory on the way needs no fingerprint, as those below it pass through it.
	if !info.IsDir() {
		w.note(name, info)
	}
	return info
}

func (w *watch) note(name string, info fs.FileInfo) {
	st := info.Sys().(*syscall.Stat_t)
	w.fingerprints[name] = fingerprint(name, st)
	if info.IsDir() && !strings.HasSuffix(name, "/") {
		return
	}
	// File times advance in ticks: a few milliseconds, or whole seconds.
	tick := 20 * time.Millisecond
	if st.Ctim.Nsec == 0 {
		tick = 2 * time.Second
	}
	// A time in the future, left by a clock that was set back, is no hazard.
	if changed := time.Unix(st.Ctim.Unix()); time.Until(changed) < tick && changed.Add(tick).After(w.settled) {
		w.settled = changed.Add(tick)
	}
}

// dropCoveredLinks shortens the list of paths to check. A symlink cannot change without changing
// its directory's mtime, so checking the directory is enough. That pays where the directory is watched
// anyway or has many links, as Debian's /etc/alternatives does. One with few, such as /run, may change too often.
func (w *watch) dropCoveredLinks() {
	const many = 8
	links := map[string][]string{}
	for name := range w.fingerprints {
		if info := w.seen[name]; info != nil && info.Mode()&fs.ModeSymlink != 0 {
			links[path.Dir(name)] = append(links[path.Dir(name)], name)
		}
	}
	for dir, names := range links {
		if _, covered := w.fingerprints[dir+"/"]; covered || len(names) >= many && w.entries(dir) {
			for _, name := range names {
				delete(w.fingerprints, name)
			}
		}
	}
}

// entries watches a directory for names that come and go, without reading it.
func (w *watch) entries(dir string) bool {
	info, err := w.Lstat(dir)
	if err != nil || !info.IsDir() {
		return false
	}
	w.note(dir+"/", info)
	return true
}

// list returns a directory's sorted names.
func (w *watch) list(dir string) []string {
	names, ok := w.listed[dir]
	if ok || !w.entries(dir) {
		return names
	}
	if f, err := os.Open(dir); err == nil {
		names, _ = f.Readdirnames(-1) // A directory that cannot be read offers nothing.
		f.Close()
	}
	slices.Sort(names)
	w.listed[dir] = names
	return names
}

func fingerprint(name string, st *syscall.Stat_t) uint64 {
	fields := [...]uint64{uint64(st.Dev), st.Ino, uint64(st.Mode), uint64(st.Uid), 0, 0, 0} //nolint:unconvert // Dev is narrower on some architectures.
	if st.Mode&syscall.S_IFMT != syscall.S_IFDIR || strings.HasSuffix(name, "/") {
		fields[4], fields[5], fields[6] = uint64(st.Size), uint64(st.Mtim.Nano()), uint64(st.Ctim.Nano())
	}
	h := fnv.New64a()
	_ = binary.Write(h, binary.LittleEndian, fields[:]) // A hash takes every write.
	return h.Sum64()
}

// A tree is a directory of the host that counts as "/" for the links in it.
// Its methods take and return paths as seen from inside, unless they say so.
type tree struct {
	root string
	w    *watch
}

// host returns the host path of name, with every link resolved.
func (t tree) host(name string) (string, fs.FileInfo) {
	resolved, err := securejoin.SecureJoinVFS(t.root, name, t.w)
	if err != nil {
		return "", nil
	}
	info, err := t.w.Lstat(resolved)
	if err != nil {
		return "", nil
	}
	return resolved, info
}

// inside turns a host path that host returned back into the tree's own.
func (t tree) inside(hostPath string) string {
	return path.Join("/", strings.TrimPrefix(hostPath, t.root))
}

// file returns the host path of a regular file, or "".
func (t tree) file(name string) string {
	if resolved, info := t.host(name); info != nil && info.Mode().IsRegular() {
		return resolved
	}
	return ""
}

// directory returns the host path of a directory, or "".
func (t tree) directory(name string) string {
	resolved, info := t.host(name)
	if info == nil || !info.IsDir() {
		return ""
	}
	t.w.note(resolved, info)
	return resolved
}

func (t tree) list(dir string) []string {
	resolved, info := t.host(dir)
	if info == nil {
		return nil
	}
	return t.w.list(resolved)
}

// read returns a regular file's content, or nil.
func (t tree) read(name string) []byte {
	resolved := t.file(name)
	if resolved == "" {
		return nil
	}
	data, _ := os.ReadFile(resolved) // Every caller does without a file that it cannot read.
	return data
}

// glob expands a shell pattern. A name without one is returned if it exists.
func (t tree) glob(pattern string) []string {
	if !strings.ContainsAny(pattern, "*?[") {
		if _, info := t.host(pattern); info == nil {
			return nil
		}
		return []string{pattern}
	}
	var matches []string
	for _, dir := range t.glob(path.Dir(pattern)) {
		for _, name := range t.list(dir) {
			if ok, _ := path.Match(path.Base(pattern), name); ok {
				matches = append(matches, path.Join(dir, name))
			}
		}
	}
	return matches
}
