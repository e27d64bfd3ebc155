package engines

import (
	"fmt"
	"strings"

	"github.com/aymanbagabas/go-udiff"
)

// Report is what a run did or, for a dry run, would do.
type Report struct {
	Files    []FileChange
	Warnings []string
	Advice   []string // what to do next
}

// FileChange is one file before and after. Nil content means no file.
type FileChange struct {
	Path          string
	Before, After []byte
	Backup        string // where the content from before our first change is kept, if it is
}

// Diff returns the changes as a unified diff.
func (r Report) Diff() string {
	var out strings.Builder
	for _, f := range r.Files {
		from, to := f.Path, f.Path
		if f.Before == nil {
			from = "/dev/null"
		} else if f.After == nil {
			to = "/dev/null"
		}
		out.WriteString(udiff.Unified(from, to, string(f.Before), string(f.After)))
	}
	return out.String()
}

// Summary returns a line for each changed file, then the advice.
func (r Report) Summary() string {
	var out strings.Builder
	for _, f := range r.Files {
		switch {
		case f.Before == nil:
			fmt.Fprintf(&out, "Created %s\n", f.Path)
		case f.After == nil:
			fmt.Fprintf(&out, "Removed %s\n", f.Path)
		case f.Backup != "":
			fmt.Fprintf(&out, "Updated %s (backup: %s)\n", f.Path, f.Backup)
		default:
			fmt.Fprintf(&out, "Updated %s\n", f.Path)
		}
	}
	for _, line := range r.Advice {
		fmt.Fprintln(&out, line)
	}
	return out.String()
}
