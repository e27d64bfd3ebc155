package hostfile

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func TestReadAndSame(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := errors.Join(os.WriteFile("file", []byte("abc"), 0o600), os.Symlink("file", "link"), unix.Mkfifo("pipe", 0o600)); err != nil {
		t.Fatal(err)
	}
	if data, err := Read("link", 2); err != nil || string(data) != "ab" {
		t.Errorf("got %q, %v", data, err)
	}
	for _, name := range []string{"pipe", ".", "missing"} {
		if data, err := Read(name, 2); err == nil || data != nil {
			t.Errorf("%s: got %q, %v", name, data, err)
		}
	}
	if !Same("file", "link") || Same("file", "pipe") || Same("missing", "missing") {
		t.Error("only the link leads to the file")
	}
}
