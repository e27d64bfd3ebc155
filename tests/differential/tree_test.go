package differential

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// A file is what is compared of a path. The zero value means that there is none, as under a whiteout.
type file struct {
	kind           string
	uid, gid, mode uint32
	// content is a link's target, or a regular file's size and digest.
	content string
}

const (
	directory = "directory"
	link      = "link"
)

func (f file) String() string {
	if f == (file{}) {
		return "nothing"
	}
	return strings.TrimSpace(fmt.Sprintf("%s %d:%d %04o %s", f.kind, f.uid, f.gid, f.mode, f.content))
}

// A place is a path of one side, as the host reaches it. The zero value is a path that cannot exist.
type place struct {
	// seen is where the container's view of it is.
	seen string
	// written is where it is if it was written: in the layer, or in a volume.
	written string
}

func (p place) child(name string) place {
	if p.seen == "" {
		return p
	}
	return place{p.seen + "/" + name, p.written + "/" + name}
}

func (p place) read() (file, error) {
	var st unix.Stat_t
	if err := unix.Lstat(p.seen, &st); errors.Is(err, fs.ErrNotExist) {
		return file{}, nil
	} else if err != nil {
		return file{}, fmt.Errorf("lstat %s: %w", p.seen, err)
	}
	f := file{uid: st.Uid, gid: st.Gid, mode: st.Mode &^ unix.S_IFMT}
	var err error
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		f.kind = directory
	case unix.S_IFLNK:
		f.kind = link
		f.content, err = os.Readlink(p.seen)
	case unix.S_IFREG:
		var data []byte
		data, err = os.ReadFile(p.seen)
		f.kind, f.content = "file", fmt.Sprintf("of %d bytes, %.6x", len(data), sha256.Sum256(data))
	default:
		f.kind = fmt.Sprintf("node of type %o", st.Mode&unix.S_IFMT)
	}
	return f, err
}

// names lists a directory. It returns nothing for any other path.
func names(dir string) (list []string) {
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		list = append(list, e.Name())
	}
	return list
}

// opaque reports whether a directory of the layer hides the image's, which leaves no whiteouts.
func (p place) opaque() bool {
	_, err := unix.Lgetxattr(p.written, "trusted.overlay.opaque", nil)
	return err == nil
}

// A mismatch is a path at which the two sides differ.
type mismatch struct {
	path       string
	plain, gpu file
	// parent is the directory above it, with a GPU.
	parent file
	// holdsGPU is set for a directory with one of the GPU's files somewhere below it.
	holdsGPU bool
	// inImage is set if the image has the path.
	inImage bool
}

// A walk compares two trees. It visits what either side wrote, and compares what
// the containers see there, so a directory that was merely copied up is no difference.
type walk struct {
	layers []string
	// stored maps the directory of each shared cache to its place in the store.
	stored map[string]string
	found  []mismatch
	err    error
}

// visit reports whether one of the GPU's files is at the path or below it.
func (w *walk) visit(name string, plain, gpu place, parent file) bool {
	m := mismatch{path: name, parent: parent}
	var errPlain, errGPU error
	m.plain, errPlain = plain.read()
	m.gpu, errGPU = gpu.read()
	w.err = errors.Join(w.err, errPlain, errGPU)

	// A link must not be followed, since its target is a path of the container's.
	if m.plain.kind != directory {
		plain = place{}
	}
	if m.gpu.kind != directory {
		gpu = place{}
	} else if dir := w.stored[name]; dir != "" && len(names(gpu.seen)) == 0 {
		gpu = place{dir, dir}
	}
	children := slices.Concat(names(plain.written), names(gpu.written))
	if plain.opaque() || gpu.opaque() {
		children = slices.Concat(names(plain.seen), names(gpu.seen))
	}
	slices.Sort(children)
	for _, child := range slices.Compact(children) {
		if w.visit(path.Join(name, child), plain.child(child), gpu.child(child), m.gpu) {
			m.holdsGPU = true
		}
	}
	if m.plain != m.gpu {
		m.inImage = slices.ContainsFunc(w.layers, func(layer string) bool {
			_, err := os.Lstat(layer + name)
			return err == nil
		})
		w.found = append(w.found, m)
	}
	return m.holdsGPU || isGPUFile(m)
}

func within(name, dir string) bool { return name == dir || strings.HasPrefix(name, dir+"/") }
