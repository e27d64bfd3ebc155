package released

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"unicode/utf8"

	"golang.org/x/tools/txtar"

	"github.com/gpuhook/gpuhook/tests/simtest"
)

// storedIndex is the section of a transcript that lists what the release stored, since Git keeps
// no owner, mode or empty directory. A line is "KIND MODE UID GID PATH DETAIL". The detail is
// a link's target or a file's size, and a file's content is in the section "stored PATH".
// NVIDIA's headers may not be committed, so for a copy of one the detail is the host's file.
const storedIndex = "stored"

// saveStored returns the sections that hold the host's files under roots.
func saveStored(h *simtest.Host, roots []string) []txtar.File {
	sections := []txtar.File{{Name: storedIndex}}
	save := func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		var kind, detail string
		_, header, inHeaders := strings.Cut(path, "/nvtx3/")
		switch {
		case info.IsDir():
			kind, detail = "dir", "-"
		case info.Mode().Type() == fs.ModeSymlink:
			kind = "link"
			detail, err = os.Readlink(path)
		case info.Mode().IsRegular() && inHeaders && hostHasHeader(header):
			kind, detail = "copy", hostHeaders+header
		case info.Mode().IsRegular():
			var data []byte
			data, err = os.ReadFile(path)
			kind, detail = "text", fmt.Sprint(len(data))
			if !utf8.Valid(data) || bytes.ContainsRune(data, 0) {
				kind, data = "base64", bytes.Join(slices.Collect(slices.Chunk(base64.StdEncoding.AppendEncode(nil, data), 100)), []byte("\n"))
			}
			if len(data) > 0 {
				sections = append(sections, txtar.File{Name: storedIndex + " " + path, Data: data})
			}
		default:
			err = fmt.Errorf("keep %s: it is not a file, a directory or a link", path)
		}
		stat := info.Sys().(*syscall.Stat_t)
		sections[0].Data = fmt.Appendf(sections[0].Data, "%s %o %d %d %s %s\n", kind, stat.Mode&0o7777, stat.Uid, stat.Gid, path, detail)
		return err
	}
	for _, root := range roots {
		h.Do(func() error { return filepath.Walk(root, save) })
	}
	return sections
}

const hostHeaders = "/usr/local/cuda/include/nvtx3/"

func hostHasHeader(name string) bool {
	_, err := os.Stat(hostHeaders + name)
	return err == nil
}

// restoreStored writes the files that saveStored found.
func restoreStored(t *testing.T, h *simtest.Host, sections []txtar.File) {
	t.Helper()
	content := map[string][]byte{}
	for _, section := range sections {
		content[section.Name] = section.Data
	}
	for line := range strings.Lines(string(content[storedIndex])) {
		var kind, path, detail string
		var mode uint32
		var uid, gid int
		if _, err := fmt.Sscanf(line, "%s %o %d %d %s %s", &kind, &mode, &uid, &gid, &path, &detail); err != nil {
			t.Fatalf("read %q: %v", line, err)
		}
		h.Do(func() error {
			if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
				return err
			}
			var err error
			switch kind {
			case "link":
				return errors.Join(os.Symlink(detail, path), os.Lchown(path, uid, gid))
			case "dir":
				err = os.MkdirAll(path, 0o700)
			case "copy":
				data, readErr := os.ReadFile(detail)
				err = errors.Join(readErr, os.WriteFile(path, data, 0o600))
			default:
				err = restoreFile(path, kind, detail, content[storedIndex+" "+path])
			}
			return errors.Join(err, os.Chown(path, uid, gid), syscall.Chmod(path, mode))
		})
	}
}

func restoreFile(path, kind, size string, data []byte) (err error) {
	if kind == "base64" {
		data, err = base64.StdEncoding.AppendDecode(nil, data)
	} else if fmt.Sprint(len(data)) != size {
		// txtar ends every section with a newline.
		data = bytes.TrimSuffix(data, []byte("\n"))
	}
	if err != nil || fmt.Sprint(len(data)) != size {
		return errors.Join(fmt.Errorf("restore %s: the fixture has %d bytes, not %s", path, len(data), size), err)
	}
	return os.WriteFile(path, data, 0o600)
}
