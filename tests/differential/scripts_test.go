// Package differential tests that what works without gpuhook works with it.
//
// It runs a script with and without a GPU request, in two fresh bundles of one
// image. After every step, and again after a restart, it compares the exit code,
// the output, the layer and the volumes. permitted_test.go has the differences that
// may remain, and script_test.go the format of the files in testdata/scripts.
package differential

import (
	"flag"
	"hash/crc32"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gpuhook/gpuhook/tests/simtest"
)

var (
	everyEntry = flag.Bool("every-entry-point", false, "run each script through the hook and the shim under both runtimes, and not through one of the four")
	request    = flag.String("request", "", "more variables for the runs with a GPU, as `NAME=VALUE ...`")
)

func TestScripts(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	for name, text := range readAll(t, "scripts") {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, err := parseScript(text)
			simtest.Check(t, err)
			var cases []variant
			doors := simtest.Doors()
			for i, v := range s.variants() {
				// The variants take turns at the entry points. The name decides where
				// they begin, so a new script changes nothing for the others.
				turn := (int(crc32.ChecksumIEEE([]byte(name))>>1) + i + i/len(doors)) % len(doors)
				for j, via := range doors {
					if v.via = via; j == turn || *everyEntry {
						cases = append(cases, v)
					}
				}
			}
			simtest.Each(t, cases, func(t *testing.T, v variant) { h.wantSame(t, s, v) })
		})
	}
}

func (h *host) wantSame(t *testing.T, s *script, v variant) {
	v.request = append(v.request, strings.Fields(*request)...)
	if found := h.compare(t, s, v); len(found) > 0 {
		t.Errorf("the runs differ:\n%s", strings.Join(found, "\n"))
	}
}

// readAll returns the shell files in a directory of testdata, by their names.
func readAll(t *testing.T, dir string) map[string]string {
	paths, err := filepath.Glob(filepath.Join("testdata", dir, "*.sh"))
	simtest.Check(t, err)
	if len(paths) == 0 {
		t.Fatalf("testdata/%s has no shell files", dir)
	}
	files := map[string]string{}
	for _, path := range paths {
		data, err := os.ReadFile(path)
		simtest.Check(t, err)
		files[strings.TrimSuffix(filepath.Base(path), ".sh")] = string(data)
	}
	return files
}
