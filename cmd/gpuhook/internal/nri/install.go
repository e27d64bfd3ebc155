package nri

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/hook"
	"github.com/gpuhook/gpuhook/internal/hostfile"
	"github.com/gpuhook/gpuhook/spec"
)

var programs = []string{"gpuhook", "gpuhook-nvml", spec.HookName, "gpuhook-runtime"}

// headerDir is where the hook looks for NVTX headers, from its own directory.
const headerDir = "../share/gpuhook/include/nvtx3"

// Installation says what to put on a node.
type Installation struct {
	// From holds the programs, and Dir gets them.
	From, Dir string
	// Settings, if set, is copied to SettingsTarget.
	Settings, SettingsTarget string
}

// Run installs the programs and then the settings, and says on w what it did.
// At every moment the node has a whole set of programs, at paths that never change.
func (in Installation) Run(w io.Writer) error {
	var settings []byte
	if in.Settings != "" {
		err := hook.Load(hook.Options{ConfigFile: in.Settings}).SettingsError
		if err == nil {
			settings, err = os.ReadFile(in.Settings)
		}
		if err != nil {
			return fmt.Errorf("%w; nothing was installed", err)
		}
	}
	dir, err := filepath.Abs(in.Dir)
	if err != nil {
		return fmt.Errorf("install into %s: %w", in.Dir, err)
	}
	parent, err := hostfile.LockDir(filepath.Dir(dir), 0o755)
	if err != nil {
		return fmt.Errorf("install into %s: %w", dir, err)
	}
	defer parent.Close()
	if err := installHeaders(filepath.Join(in.From, headerDir), filepath.Join(dir, headerDir)); err != nil {
		return fmt.Errorf("install the NVTX headers: %w", err)
	}
	if err := installPrograms(w, in.From, dir); err != nil {
		return fmt.Errorf("install into %s: %w", dir, err)
	}
	if err := parent.Sync(); err != nil || in.Settings == "" {
		return err
	}
	if err := installSettings(w, settings, in.SettingsTarget); err != nil {
		return fmt.Errorf("install %s: %w", in.SettingsTarget, err)
	}
	return nil
}

// installPrograms swaps the whole directory. Swapping a link would not do: the
// programs resolve their own path, and specs and containerd's settings keep it.
// The directory that is swapped out stays for starts that are under way.
func installPrograms(w io.Writer, from, dir string) error {
	previous := dir + ".previous"
	if err := errors.Join(checkOurs(dir), checkOurs(previous)); err != nil {
		return err
	}
	contents, current := map[string][]byte{}, true
	for _, name := range programs {
		data, err := os.ReadFile(filepath.Join(from, name))
		if err != nil {
			return err
		}
		old, err := os.ReadFile(filepath.Join(dir, name))
		contents[name] = data
		current = current && err == nil && bytes.Equal(old, data) && unix.Access(filepath.Join(dir, name), unix.X_OK) == nil
	}
	if current {
		fmt.Fprintf(w, "%s is up to date\n", dir)
		return nil
	}

	if err := os.RemoveAll(previous); err != nil {
		return err
	}
	if err := os.Mkdir(previous, 0o755); err != nil {
		return err
	}
	for name, data := range contents {
		if err := writeSynced(filepath.Join(previous, name), data); err != nil {
			return errors.Join(err, os.RemoveAll(previous))
		}
	}
	if err := unix.Access(filepath.Join(previous, spec.HookName), unix.X_OK); err != nil {
		return errors.Join(fmt.Errorf("programs cannot run there, as on a noexec mount: %w; choose another folder", err), os.RemoveAll(previous))
	}
	err := unix.Renameat2(unix.AT_FDCWD, previous, unix.AT_FDCWD, dir, unix.RENAME_EXCHANGE)
	if errors.Is(err, unix.ENOENT) {
		err = os.Rename(previous, dir)
	}
	if err != nil {
		return fmt.Errorf("swap it with %s: %w; choose a folder on a local file system that is not itself a mount point", previous, err)
	}
	fmt.Fprintf(w, "installed the programs in %s\n", dir)
	return nil
}

// installHeaders replaces file by file and removes nothing, as running containers
// have the directory mounted.
func installHeaders(from, dir string) error {
	if _, err := os.Stat(from); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	source := os.DirFS(from)
	return fs.WalkDir(source, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		target := filepath.Join(dir, name)
		if entry.IsDir() {
			return os.MkdirAll(target, 0o755)
		}
		data, err := fs.ReadFile(source, name)
		if err != nil {
			return err
		}
		if old, err := os.ReadFile(target); err == nil && bytes.Equal(old, data) {
			return nil
		}
		return renameio.WriteFile(target, data, 0o644, renameio.WithTempDir(filepath.Dir(dir)))
	})
}

// checkOurs refuses a directory such as /usr/bin, whose other files a swap would take away.
func checkOurs(dir string) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if !slices.Contains(programs, entry.Name()) {
			return fmt.Errorf("%s is not gpuhook's, and its folder is replaced whole; move it, or choose another folder", filepath.Join(dir, entry.Name()))
		}
	}
	return err
}

func writeSynced(file string, data []byte) error {
	f, err := os.OpenFile(file, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o755)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	return errors.Join(err, f.Chmod(0o755), f.Sync(), f.Close())
}

// fingerprintLine is the first line of installed settings. It tells which content was
// installed, and so whether someone has changed it since.
func fingerprintLine(content []byte) []byte {
	return fmt.Appendf(nil, "# Installed by \"gpuhook nri install\" (format 1, sha256 %x).\n", sha256.Sum256(content))
}

// installSettings replaces settings that are not ours, since laxer ones would let
// any pod take every GPU, but it keeps a copy of them.
func installSettings(w io.Writer, content []byte, target string) error {
	old, err := os.ReadFile(target)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	_, body, _ := bytes.Cut(old, []byte("\n"))
	edited := err == nil && !bytes.HasPrefix(old, fingerprintLine(body))
	write := func(file string, data []byte) error {
		return renameio.WriteFile(file, data, 0o644, renameio.WithTempDir(filepath.Dir(target)))
	}
	switch same := bytes.HasPrefix(old, fingerprintLine(content)); {
	case same && edited:
		fmt.Fprintf(w, "%s was edited on this node, and stays until other settings are installed\n", target)
		return nil
	case same:
		fmt.Fprintf(w, "%s is up to date\n", target)
		return nil
	case edited:
		saved := fmt.Sprintf("%s.saved-%.4x", target, sha256.Sum256(old))
		if err := write(saved, old); err != nil {
			return err
		}
		fmt.Fprintf(w, "warning: %s was written on this node; it is now %s, and no longer counts\n", target, saved)
	}
	if err := os.MkdirAll(filepath.Dir(target), 0o755); err != nil {
		return err
	}
	if err := write(target, slices.Concat(fingerprintLine(content), content)); err != nil {
		return err
	}
	fmt.Fprintf(w, "installed %s\n", target)
	return nil
}
