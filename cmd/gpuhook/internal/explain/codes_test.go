package explain

import (
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestEveryCodeIsDocumented(t *testing.T) {
	top := os.DirFS("../../../..")
	doc, err := fs.ReadFile(top, "docs/troubleshooting.md")
	if err != nil {
		t.Fatal(err)
	}
	use := regexp.MustCompile(`\b([Ww]arn\(|Warning: +|Warning = |Hint\(|fault\(|Refuse\()"([a-z-]+)"`)
	codes := map[string]string{}
	err = fs.WalkDir(top, "hook", func(file string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(file, ".go") || strings.HasSuffix(file, "_test.go") {
			return err
		}
		source, err := fs.ReadFile(top, file)
		for _, m := range use.FindAllStringSubmatch(string(source), -1) {
			code := m[2]
			if m[1] == "Refuse(" {
				code = "refused-" + code
			}
			codes[code] = file
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	for code, file := range codes {
		if !strings.Contains(string(doc), "\n| `"+code+"` |") {
			t.Errorf("docs/troubleshooting.md has no row for %q, of %s", code, file)
		}
	}
	// Without this, the test would pass on finding nothing once the calls have other names.
	for _, code := range []string{"musl", "systemd", "no-request", "cgroup-denied", "refused-driver"} {
		if codes[code] == "" {
			t.Errorf("found no use of %q under hook/; the pattern is out of date", code)
		}
	}
}
