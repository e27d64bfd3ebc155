// Package released checks that whatever worked with an earlier release still
// works: its Go API, its commands and flags, and the files that it stored. It
// needs no Git history, as each release has its fixtures in testdata/releases.
package released

import (
	"errors"
	"flag"
	"os"
	"path/filepath"
	"testing"

	"github.com/gpuhook/gpuhook/tests/assets"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

var (
	sourceFlag = flag.String("source", "", "the source tree to test or record, with its programs in bin/ (default: this checkout)")
	recordFlag = flag.String("record", "", "record -source as the release of this name")
)

const releasesDir = "testdata/releases"

// A release is the name of a directory of fixtures.
type release string

// firstRelease has the fixtures with which the checks are shown to fail.
const firstRelease release = "bb0b3dc"

func (r release) path(name string) string { return filepath.Join(releasesDir, string(r), name) }

func (r release) read(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(r.path(name))
	simtest.Check(t, err)
	return string(data)
}

func releases(t *testing.T) []release {
	t.Helper()
	return names[release](t, releasesDir)
}

// names lists a directory. An empty one is an error, as a test of its entries would check nothing.
func names[T ~string](t *testing.T, dir string) []T {
	t.Helper()
	entries, err := os.ReadDir(dir)
	simtest.Check(t, err)
	if len(entries) == 0 {
		t.Fatalf("%s is empty", dir)
	}
	var list []T
	for _, entry := range entries {
		list = append(list, T(entry.Name()))
	}
	return list
}

// sourceDir returns the source tree under test.
func sourceDir(t *testing.T) string {
	t.Helper()
	if *sourceFlag != "" {
		return *sourceFlag
	}
	dir, err := assets.Checkout()
	simtest.Check(t, err)
	return dir
}

// newHost has the programs under test, also under the names of NVIDIA's toolkit.
// Recorded output describes its GPUs, so a change to them breaks every release's fixtures.
func newHost(t *testing.T) *simtest.Host {
	t.Helper()
	m := simtest.DefaultMachine(t)
	m.GPUs[1] = m.GPUs[1].WithMIG(2)
	m.DRI, m.Modeset, m.GDS, m.GDRCopy, m.MOFED, m.IMEXChannels, m.NVSwitches = true, true, true, true, true, 2, 1
	h := simtest.New(t, simhost.Options{Machine: &m, NoPrograms: *sourceFlag != ""})
	if *sourceFlag != "" {
		copyDir(t, h, filepath.Join(*sourceFlag, "bin"), simhost.BinDir)
	}
	h.Sh("cd " + simhost.BinDir + `
		ln -s gpuhook-prestart nvidia-container-runtime-hook
		ln -s gpuhook-runtime nvidia-container-runtime
		for name in nvidia-container-cli nvidia-ctk nvidia-cdi-hook; do ln -s gpuhook $name; done`)
	return h
}

// copyDir copies a directory of the machine into the host.
func copyDir(t *testing.T, h *simtest.Host, from, to string) {
	t.Helper()
	simtest.Check(t, filepath.WalkDir(from, func(path string, entry os.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		relative, err := filepath.Rel(from, path)
		return errors.Join(err, h.CopyIn(path, filepath.Join(to, relative)))
	}))
}

func reportEach(t *testing.T, problems []string) {
	t.Helper()
	for _, problem := range problems {
		t.Error(problem)
	}
}
