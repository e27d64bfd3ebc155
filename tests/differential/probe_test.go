package differential

import (
	_ "embed"
	"fmt"
	"path"
	"slices"
	"strings"
)

// probeScript runs before each step without a GPU, in the same container. So it is the
// kernel, and not gpuhook, that says which directories the process could not have used.
//
//go:embed testdata/probe.sh
var probeScript string

// conditions holds the directories to which each permitted difference applies. A
// directory stays in them for the later steps, as it stays in the layer.
type conditions struct {
	kernelCache, unwritable, mountPoints map[string]bool
	// tools maps the directory of each shared cache to its name in the store.
	tools map[string]string
}

func newConditions() conditions {
	return conditions{map[string]bool{}, map[string]bool{}, map[string]bool{}, map[string]string{}}
}

// readProbe adds to the conditions, and reports whether any directory was unwritable.
func (c *comparison) readProbe(output string) (blocked bool, err error) {
	for line := range strings.Lines(output) {
		var role, dir, nearest, access, content string
		if _, err := fmt.Sscan(line, &role, &dir, &nearest, &access, &content); err != nil {
			return false, fmt.Errorf("read the probe's line %q: %w", line, err)
		}
		// These are the ones that would have to be made, or else the directory itself if it is empty.
		add := func(set map[string]bool) {
			for d := dir; d != nearest; d = path.Dir(d) {
				set[d] = true
			}
			if content == "empty" {
				set[dir] = true
			}
		}
		inVolume := slices.ContainsFunc(c.script.volumes, func(v volume) bool { return within(dir, v.path) })
		switch {
		case role == "kernel-cache":
			add(c.kernelCache)
		case access == "unwritable" && !inVolume:
			add(c.unwritable)
			blocked = true
		}
		if tool, ok := strings.CutPrefix(role, "shared:"); ok && c.shared && !inVolume && content != "full" {
			add(c.mountPoints)
			c.tools[dir] = tool
		}
	}
	return blocked, nil
}
