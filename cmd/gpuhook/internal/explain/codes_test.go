package explain

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestEveryCodeIsDocumented(t *testing.T) {
	const top = "../../../../"
	doc, err := os.ReadFile(top + "docs/troubleshooting.md")
	files, _ := filepath.Glob(top + "hook/*.go")
	if err != nil || len(files) == 0 {
		t.Fatalf("found %d files of the planner: %v", len(files), err)
	}
	call := regexp.MustCompile(`\b(warn|extra|hint|fault|refuse)\("([a-z-]+)"`)
	for _, file := range files {
		source, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for _, m := range call.FindAllStringSubmatch(string(source), -1) {
			code := m[2]
			if m[1] == "refuse" {
				code = "refused-" + code
			}
			if !strings.Contains(string(doc), "\n| `"+code+"` |") {
				t.Errorf("docs/troubleshooting.md has no row for %q, of %s", code, filepath.Base(file))
			}
		}
	}
}
