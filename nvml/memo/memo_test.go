package memo

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// stored returns a directory whose entry "e" holds "value" under "key", and the entry's file.
func stored(t *testing.T) (Dir, string) {
	d := Dir{Path: filepath.Join(t.TempDir(), "state"), TTL: time.Hour}
	must(t, d.Store("e", "key", "value"))
	return d, filepath.Join(d.Path, "e")
}

func holds(d Dir, key, want string) bool {
	var got string
	return d.Load("e", key, &got) && got == want
}

func TestKey(t *testing.T) {
	d, _ := stored(t)
	for key, want := range map[string]bool{"key": true, "ke": false, "key\n": false, "": false} {
		if holds(d, key, "value") != want {
			t.Errorf("key %q: loaded is not %v", key, want)
		}
	}
}

func TestBadEntryIsIgnoredAndReplaced(t *testing.T) {
	edit := func(change func([]byte) []byte, sum bool) func(string) error {
		return func(file string) error {
			data, err := os.ReadFile(file)
			if err != nil {
				return err
			}
			if data = change(data); sum {
				binary.BigEndian.PutUint64(data[sumAt:], checksum(data[timeAt:]))
			}
			return os.WriteFile(file, data, 0o600)
		}
	}
	shift := func(by time.Duration) func([]byte) []byte {
		return func(b []byte) []byte {
			binary.BigEndian.PutUint64(b[timeAt:], binary.BigEndian.Uint64(b[timeAt:])+uint64(by))
			return b
		}
	}
	for name, damage := range map[string]func(string) error{
		"empty":          func(f string) error { return os.Truncate(f, 0) },
		"truncated":      edit(func(b []byte) []byte { return b[:len(b)-1] }, false),
		"one byte":       edit(func(b []byte) []byte { return bytes.Replace(b, []byte("value"), []byte("valve"), 1) }, false),
		"extra byte":     edit(func(b []byte) []byte { return append(b, 0) }, true),
		"other format":   edit(func(b []byte) []byte { return bytes.Replace(b, []byte("memo 1"), []byte("memo 2"), 1) }, true),
		"other boot":     edit(func(b []byte) []byte { b[scopeAt] = 'x'; return b }, true),
		"expired":        edit(shift(-time.Hour), true),
		"future":         edit(shift(time.Hour), true),
		"oversized":      edit(func(b []byte) []byte { return append(b, strings.Repeat(" ", maxSize)...) }, true),
		"group-writable": func(f string) error { return os.Chmod(f, 0o620) },
		"world-writable": func(f string) error { return os.Chmod(f, 0o602) },
		"link":           func(f string) error { return errors.Join(os.Rename(f, f+"2"), os.Symlink(f+"2", f)) },
		"fifo":           func(f string) error { return errors.Join(os.Remove(f), unix.Mkfifo(f, 0o600)) },
		"directory gone": func(f string) error { return os.RemoveAll(filepath.Dir(f)) },
	} {
		t.Run(name, func(t *testing.T) {
			d, file := stored(t)
			must(t, damage(file))
			if d.Load("e", "key", new(string)) {
				t.Error("loaded")
			}
			must(t, d.Store("e", "key", "new"))
			if !holds(d, "key", "new") {
				t.Error("not replaced")
			}
		})
	}
}

func TestEntryPastTheLimitIsIgnored(t *testing.T) {
	d, file := stored(t)
	data, err := encode("key", "")
	must(t, err)
	// The entry is sound, and one byte too large. The length of its string takes four bytes.
	data = data[:len(data)-1]
	n := maxSize + 1 - len(data) - 4
	data = append(binary.AppendUvarint(data, uint64(n)), make([]byte, n)...)
	binary.BigEndian.PutUint64(data[sumAt:], checksum(data[timeAt:]))
	must(t, os.WriteFile(file, data, 0o600))
	if d.Load("e", "key", new(string)) {
		t.Error("loaded")
	}
}

func TestBadDirectoryIsNotUsed(t *testing.T) {
	link := func(p string) error { return errors.Join(os.Rename(p, p+"2"), os.Symlink(p+"2", p)) }
	for name, c := range map[string]struct {
		damage func(string) error
		suffix string
	}{
		"writable":       {func(p string) error { return os.Chmod(p, 0o775) }, ""},
		"link":           {link, ""},
		"link and slash": {link, "/"},
	} {
		t.Run(name, func(t *testing.T) {
			d, _ := stored(t)
			must(t, c.damage(d.Path))
			d.Path += c.suffix
			unlock, err := d.Lock("e", 0)
			unlock()
			if err == nil || holds(d, "key", "value") || d.Store("e", "key", "new") == nil {
				t.Error("used")
			}
		})
	}
}

func TestNothingIsWritten(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state")
	for _, d := range []Dir{{Path: path}, {TTL: time.Hour}, {Path: path, TTL: time.Hour, ReadOnly: true}} {
		unlock, err := d.Lock("e", 0)
		must(t, errors.Join(err, d.Store("e", "key", "value")))
		unlock()
		if _, err := os.Stat(path); err == nil || holds(d, "key", "value") {
			t.Errorf("%+v wrote", d)
		}
	}
}

func TestWritersAtOnce(t *testing.T) {
	d, _ := stored(t)
	var wg sync.WaitGroup
	for i := range 8 {
		wg.Go(func() {
			for range 50 {
				if err := d.Store("e", "key", strings.Repeat("x", 1000*i)); err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	if files, _ := os.ReadDir(d.Path); len(files) != 1 || !d.Load("e", "key", new(string)) {
		t.Errorf("want one whole entry, got %v", files)
	}
}

func TestLock(t *testing.T) {
	d, _ := stored(t)
	unlock, err := d.Lock("e", 0)
	must(t, err)
	if _, err := d.Lock("e", time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("second holder: %v", err)
	}
	unlock()
	// The waiter that gave up must not keep the lock when its turn comes.
	for range 2 {
		unlock, err = d.Lock("e", time.Minute)
		must(t, err)
		unlock()
	}
}
