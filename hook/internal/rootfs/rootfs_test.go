package rootfs

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/internal/symlink"
)

func must(t testing.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// newRoot has /a/b/file and some links. Beside it lies a file called outside.
func newRoot(t testing.TB) (r *Root, dir string) {
	dir = filepath.Join(t.TempDir(), "root")
	must(t, os.MkdirAll(dir+"/a/b", 0o755), os.WriteFile(dir+"/a/b/file", []byte("in"), 0o644), os.WriteFile(dir+"/../outside", []byte("out"), 0o644))
	for name, target := range map[string]string{"abs": "/a/b", "a/up": "../../..", "loop": "loop", "out": "../outside", "a/f": "b/file"} {
		must(t, os.Symlink(target, filepath.Join(dir, name)))
	}
	r, err := Open(dir, Options{})
	must(t, err)
	t.Cleanup(r.Close)
	return r, dir
}

// The kernel's own confined look-up is the reference for ours.
func FuzzWalk(f *testing.F) {
	for _, seed := range []string{"/", "abs/file", "abs/../f", "a/up/a/up/outside", "out", "loop/x", "a/f/", "a/f/..", "x/file", "x/../.."} {
		f.Add(seed, "a/up/../abs")
	}
	r, dir := newRoot(f)
	f.Fuzz(func(t *testing.T, file, target string) {
		_ = os.Remove(dir + "/x")
		if file == "" || len(file) > 200 || len(target) > 200 || os.Symlink(target, dir+"/x") != nil || strings.Contains(file, "\x00") {
			return
		}
		how := &unix.OpenHow{Flags: unix.O_PATH, Resolve: unix.RESOLVE_IN_ROOT}
		fd, want := unix.Openat2(r.top.fd, file, how)
		for errors.Is(want, unix.EAGAIN) {
			fd, want = unix.Openat2(r.top.fd, file, how)
		}
		var st unix.Stat_t
		if want == nil {
			must(t, unix.Fstat(fd, &st), unix.Close(fd))
		}
		r.steps = 0
		got, err := r.walk(file)
		if err == nil {
			got.close()
			// The planner's prediction must lead to the same file.
			if predicted := symlink.Follow("/"+file, r.Readlink); predicted != got.real && predicted != "/"+file {
				t.Errorf("the walk reached %s, but Follow %s", got.real, predicted)
			}
		}
		if !errors.Is(err, want) || got.inode != st.Ino {
			t.Errorf("got inode %d, %v; the kernel has %d, %v", got.inode, err, st.Ino, want)
		}
	})
}

func TestWalkLeavesNoDescriptorOpen(t *testing.T) {
	r, _ := newRoot(t)
	count := func() int {
		entries, err := os.ReadDir("/proc/self/fd")
		must(t, err)
		return len(entries)
	}
	before := count()
	for _, file := range []string{"abs/file", "abs/missing/x", "loop", "a/up", "a/f/x"} {
		_, _ = r.Stat(file)
	}
	if after := count(); after != before {
		t.Errorf("%d descriptors, were %d", after, before)
	}
}

func TestReadFileRefuses(t *testing.T) {
	r, dir := newRoot(t)
	must(t, unix.Mkfifo(dir+"/fifo", 0o644))
	for file, want := range map[string]string{"out": "no such file", "fifo": "not a regular file", "a/f": "larger than", "loop": "too many levels"} {
		if _, err := r.ReadFile(file, 1); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", file, err, want)
		}
	}
}

func TestWriteFileGoesThroughNoLink(t *testing.T) {
	r, dir := newRoot(t)
	must(t, os.Link(dir+"/../outside", dir+"/hard"), os.Symlink("../outside", dir+"/.gpuhook-new"))
	top, err := r.MkdirAll("a/up")
	must(t, err)
	defer top.Close()
	must(t, top.WriteFile("out", []byte("new"), 0o644), top.WriteFile("hard", []byte("new"), 0o644))
	for file, want := range map[string]string{"out": "new", "hard": "new", "../outside": "out"} {
		if got, _ := os.ReadFile(dir + "/" + file); string(got) != want {
			t.Errorf("%s has %q, want %q", file, got, want)
		}
	}
}

func TestStatSeesOurOwnChanges(t *testing.T) {
	r, _ := newRoot(t)
	expect := func(file string, exists bool, nearest string) {
		t.Helper()
		if info, err := r.Stat(file); err != nil || info.Exists != exists || info.Path != nearest {
			t.Errorf("%s: got %+v, %v; want exists %v at %s", file, info, err, exists, nearest)
		}
	}
	expect("/abs/new", false, "/abs")
	expect("/abs/new/link", false, "/abs")
	expect("/abs", true, "/abs")
	dir, err := r.MkdirAll("/a/b/new")
	must(t, err, dir.Link("link", "../file"))
	dir.Close()
	expect("/abs/new/other", false, "/abs/new")
	expect("/abs/new/link", true, "/abs/new/link")

	r, _ = newRoot(t)
	expect("/a", true, "/a")
	must(t, r.Chmod("/a", 0o701))
	if info, err := r.Stat("/a"); err != nil || info.Mode&0o777 != 0o701 {
		t.Errorf("after Chmod: got %+v, %v", info, err)
	}
}

func TestStatKeepsLittle(t *testing.T) {
	r, _ := newRoot(t)
	for i := range 2 * maxSeen {
		_, err := r.Stat("/" + strconv.Itoa(i))
		must(t, err)
	}
	if len(r.seen) > maxSeen {
		t.Errorf("kept %d answers", len(r.seen))
	}
	if _, err := r.Stat(strings.Repeat("/x", maxDepth+1)); !errors.Is(err, unix.ENAMETOOLONG) {
		t.Errorf("a deep path: got %v", err)
	}
}
