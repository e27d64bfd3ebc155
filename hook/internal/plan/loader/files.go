package loader

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/gpuhook/gpuhook/hook/internal/ldcache"
	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/hook/internal/plan/layout"
)

const (
	// CacheFile is glibc's loader cache.
	CacheFile = "/etc/ld.so.cache"
	// ourConf sorts before the "00-" and "000_" files of CUDA images. It keeps
	// the driver in the cache when a package's script runs ldconfig.
	ourConf = "/etc/ld.so.conf.d/0-gpuhook.conf"

	muslDefaultPath = "/lib:/usr/local/lib:/usr/lib"
)

func onePerLine(dirs []string) []byte { return []byte(strings.Join(dirs, "\n") + "\n") }

func splitMuslPath(text []byte) []string {
	return strings.FieldsFunc(string(text), func(c rune) bool { return c == ':' || c == '\n' })
}

// planConf lists directories for a later ldconfig, where that could run.
func (l Loader) planConf(file string, dirs []string) {
	t, content := l.Tree, onePerLine(dirs)
	if t.Stat(path.Dir(file)).Place != model.Layer || t.Image.ReadOnly() {
		return
	}
	if old, _ := t.Image.ReadFile(file, layout.MaxTextFile); !bytes.Equal(old, content) {
		t.Add(l.write(file, content, model.OnFailure{Warning: "loader-cache"}))
	}
}

// planCache adds entries to the loader cache, and drops those of stale files.
func (l Loader) planCache(entries []ldcache.Entry, stale func(file []byte) bool, onFailure model.OnFailure) error {
	return l.rewrite(CacheFile, layout.MaxLoaderCache, onFailure, func(old []byte) ([]byte, error) {
		merged, err := ldcache.Merge(old, entries, stale)
		if err != nil {
			err = fmt.Errorf("read %s: %w", CacheFile, err)
		}
		return merged, err
	})
}

// planMuslPath puts directories first in musl's search.
func (l Loader) planMuslPath(first []string, onFailure model.OnFailure) error {
	file := l.Tree.Platform().Arch.MuslPathFile()
	return l.rewrite(file, layout.MaxTextFile, onFailure, func(old []byte) ([]byte, error) {
		// The file replaces musl's built-in path, so a new one must repeat that.
		if !l.Tree.Exists(file) {
			old = []byte(muslDefaultPath)
		}
		return onePerLine(slices.Concat(first, slices.DeleteFunc(splitMuslPath(old), l.Tree.InOurDirs))), nil
	})
}

// rewrite plans to replace one of the loader's files, unless edit changes nothing.
//
// On a root that will be read-only, and may be shared, the new file is bound over
// the old one. Elsewhere a mount would keep ldconfig from replacing the file.
func (l Loader) rewrite(file string, limit int64, onFailure model.OnFailure, edit func(old []byte) ([]byte, error)) error {
	t := l.Tree
	info := t.Stat(file)
	if info.Place != model.Layer {
		return fmt.Errorf("%s is in a volume, or cannot be reached", file)
	}
	old, err := t.Image.ReadFile(file, limit)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	bind := t.ReadOnlyRoot() && info.Exists && t.Image.Readlink(file) == ""
	if !bind && !t.MakeRoom(path.Dir(file)) {
		return fmt.Errorf("%s cannot be written, as the root is on a read-only mount or its folder cannot be made", file)
	}
	content, err := edit(old)
	if err != nil || bytes.Equal(content, old) {
		return err
	}

	ours := l.write(t.DriverDir+"/"+path.Base(file), content, onFailure)
	ours.Role, ours.Needs = "", t.DriverDir
	mount := model.Operation{
		Action: model.BindOurs, Path: file, Source: ours.Path, Access: model.ReadExecute,
		Role: model.RoleLoader, Reason: ours.Reason, Needs: ours.Path, OnFailure: onFailure,
	}
	if bind {
		// Only a Foreign request has no tmpfs yet.
		t.MountTmpfs(model.Operation{Path: t.DriverDir, Reserve: true, Reason: "holds the loader's files", OnFailure: onFailure})
		t.Add(ours)
		t.Add(mount)
		return nil
	}
	op := l.write(file, content, onFailure)
	if t.DriverDir != foreignDir {
		// On a full disk, a mount still gets the driver found.
		op.Warning, op.Otherwise = "loader-cache", []*model.Operation{&ours, &mount}
	}
	t.Add(op)
	return nil
}

func (l Loader) write(file string, content []byte, onFailure model.OnFailure) model.Operation {
	return model.Operation{
		Action: model.WriteFile, Path: file, Content: content, Owner: l.Tree.AsRoot(0o644),
		Role: model.RoleLoader, Reason: "tells the loader of the driver", OnFailure: onFailure,
	}
}

// ConfiguredDirs returns the directories in the files of glibc's and musl's loaders.
func ConfiguredDirs(t *layout.Layout) []string {
	read := func(file string) []byte {
		text, _ := t.Image.ReadFile(file, layout.MaxTextFile) // The loader, too, passes over such a file.
		return text
	}
	glob := func(pattern string) (files []string) {
		dir, base := path.Split(pattern)
		if !strings.ContainsAny(base, "*?[") {
			return []string{pattern}
		}
		names, _ := t.Image.List(dir, layout.MaxSearchDirs)
		for _, name := range names {
			if matches, _ := path.Match(base, name); matches {
				files = append(files, path.Join(dir, name))
			}
		}
		return files
	}
	dirs := ldcache.ConfiguredDirs(glob, read, "/etc/ld.so.conf", "/etc/ld.so.conf.d/*")
	return append(dirs, splitMuslPath(read(t.HostArchitecture().MuslPathFile()))...)
}
