// Package assets downloads what the end-to-end tests, the demo and the linters
// need into a cache folder: $GPUHOOK_TEST_CACHE, or .cache in the checkout.
// Nothing is installed on the machine. list.go names every asset.
package assets

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// An Asset is one folder in the cache, and the recipe that fills it. The steps
// run in the order of the fields. A changed recipe gets a new folder.
type Asset struct {
	Name string

	// Suite is the Debian release for Bootstrap and Debs; the default is bookworm.
	Suite string
	// Bootstrap installs Debian's essential packages and these, with their dependencies.
	Bootstrap []string
	// Debs are unpacked without their dependencies, and none of their scripts
	// runs. A name may end in ":i386" or ":arm64".
	Debs []string
	// Conda lists conda-forge packages, unpacked without their dependencies.
	Conda []string
	// Dependencies adds what Debs or Conda depend on.
	Dependencies bool
	// Finish does whatever else the folder needs. The folder is renamed
	// afterwards, so its path must not be stored in it.
	Finish func(dir string) error

	// Revision must be raised when Finish changes what it leaves.
	Revision int
}

// Dir returns the asset's folder, and fetches it first if it is missing. Any
// number of processes may call it at once. The folder must not be changed.
func (a *Asset) Dir() (string, error) {
	cache, err := Cache()
	if err != nil {
		return "", err
	}
	recipe := fmt.Append(nil, a.Suite, a.Bootstrap, a.Debs, a.Conda, a.Revision)
	if a.Dependencies {
		recipe = append(recipe, '+')
	}
	sum := sha256.Sum256(recipe)
	dir := filepath.Join(cache, fmt.Sprintf("%s-%x", a.Name, sum[:4]))
	if exists(dir) {
		return dir, nil
	}
	err = withLock(dir, func() error {
		if exists(dir) {
			return nil
		}
		fmt.Fprintf(os.Stderr, "fetching %s into %s\n", a.Name, dir)
		start := time.Now()
		if err := a.fetch(dir); err != nil {
			return err
		}
		fmt.Fprintf(os.Stderr, "fetched %s in %s\n", a.Name, time.Since(start).Round(time.Second))
		return nil
	})
	if err != nil {
		return "", fmt.Errorf("fetch %s: %w", a.Name, err)
	}
	return dir, nil
}

func (a *Asset) fetch(final string) error {
	dir := final + ".partial"
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	// The simulated host's unprivileged user must be able to read the result.
	if err := run(os.TempDir(), "install", "-d", "-m755", dir); err != nil {
		return err
	}
	suite := a.Suite
	if suite == "" {
		suite = "bookworm"
	}
	if len(a.Bootstrap) > 0 {
		if err := bootstrap(dir, suite, a.Bootstrap); err != nil {
			return err
		}
	}
	if len(a.Debs) > 0 {
		if err := unpackDebs(dir, suite, a.Debs, a.Dependencies); err != nil {
			return err
		}
	}
	if len(a.Conda) > 0 {
		if err := unpackConda(dir, final, a.Conda, a.Dependencies); err != nil {
			return err
		}
	}
	if a.Finish != nil {
		if err := a.Finish(dir); err != nil {
			return err
		}
	}
	return os.Rename(dir, final)
}

// Fetch fetches those of the assets that are missing, side by side.
func Fetch(list ...*Asset) error {
	errs := make([]error, len(list))
	var wg sync.WaitGroup
	for i, a := range list {
		wg.Go(func() { _, errs[i] = a.Dir() })
	}
	wg.Wait()
	return errors.Join(errs...)
}

// Cache returns the folder that holds the assets, and creates it if need be.
func Cache() (string, error) {
	dir := os.Getenv("GPUHOOK_TEST_CACHE")
	if dir == "" {
		checkout, err := Checkout()
		if err != nil {
			return "", err
		}
		dir = filepath.Join(checkout, ".cache")
	}
	if !filepath.IsAbs(dir) {
		return "", fmt.Errorf("GPUHOOK_TEST_CACHE=%s: need an absolute path", dir)
	}
	return dir, os.MkdirAll(dir, 0o755)
}

// Checkout returns the top of the source tree that holds the working directory.
func Checkout() (string, error) {
	wd, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for dir := wd; dir != "/"; dir = filepath.Dir(dir) {
		if exists(filepath.Join(dir, "tests", "assets", "list.go")) {
			return dir, nil
		}
	}
	return "", fmt.Errorf("find the source tree: %s is not inside it", wd)
}

// withLock runs fn while it holds a lock named after path. The kernel drops
// the lock if the process is killed.
func withLock(path string, fn func() error) error {
	f, err := os.OpenFile(path+".lock", os.O_RDONLY|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := unix.Flock(int(f.Fd()), unix.LOCK_EX); err != nil {
		return fmt.Errorf("lock %s: %w", f.Name(), err)
	}
	return fn()
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// run runs a command in dir. Its output is shown only if it fails.
func run(dir string, args ...string) error {
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", strings.Join(args, " "), err, out)
	}
	return nil
}

// Script returns a Finish step that runs a shell script in the asset's folder.
// $1, $2 and so on are the folders of the other assets that it needs.
func Script(script string, needs ...*Asset) func(dir string) error {
	return func(dir string) error {
		args := []string{"sh", "-euc", "umask 022\n" + script, "sh"}
		for _, a := range needs {
			other, err := a.Dir()
			if err != nil {
				return err
			}
			args = append(args, other)
		}
		return run(dir, args...)
	}
}
