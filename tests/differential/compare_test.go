package differential

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

// A variant is one of the ways in which a script is run.
type variant struct {
	uid              uint32
	readOnly, shared bool
	via              simhost.Via
	// request is added to the variables that ask for the GPU.
	request []string
}

func (v variant) String() string {
	root, cache := "writable", "private"
	if v.readOnly {
		root = "read-only"
	}
	if v.shared {
		cache = "shared"
	}
	return fmt.Sprintf("%d,%s,%s,%s", v.uid, root, cache, v.via)
}

// variants returns every combination of the script's users, roots and caches, with no entry point chosen.
func (s *script) variants() (list []variant) {
	for _, uid := range s.users {
		for _, root := range s.roots {
			for _, cache := range s.caches {
				list = append(list, variant{uid: uid, readOnly: root == "read-only", shared: cache == "shared"})
			}
		}
	}
	return list
}

// A comparison runs a script in two bundles, step by step: under the runtime alone, and with a GPU.
type comparison struct {
	variant
	conditions
	t          *testing.T
	host       *host
	script     *script
	plain, gpu *bundle
	// rescued is set once a step has failed without a GPU, on an unwritable directory.
	rescued bool
}

// compare returns the differences that are not permitted, from the first step that has any.
// It fails the test if the script does not do, without a GPU, what it says that it does.
func (h *host) compare(t *testing.T, s *script, v variant) []string {
	c := &comparison{variant: v, conditions: newConditions(), t: t, host: h, script: s, plain: h.newBundle(t, s), gpu: h.newBundle(t, s)}
	defer h.remove(t, c.plain)
	defer h.remove(t, c.gpu)
	for i, st := range s.steps {
		labels := []string{st.kind}
		if st.kind == "start" {
			st.uid, labels = v.uid, []string{"first start", "restart"}
		}
		for _, label := range labels {
			found := slices.Concat(c.compareRuns(st), c.compareFiles())
			for j := range found {
				found[j] = fmt.Sprintf("step %d (%s): %s", i+1, label, found[j])
			}
			if len(found) > 0 {
				return found
			}
		}
	}
	return nil
}

// hasGPU keeps a comparison from passing because nothing was granted. GPU 0 has minor number 2.
const hasGPU = "test -c /dev/nvidia2; test -f /dev/gpuhook/report.json"

func (c *comparison) compareRuns(st step) (found []string) {
	alone, readOnly := simhost.Via{Runtime: c.via.Runtime}, c.readOnly && st.kind == "start"
	via, probe, prelude, asking := alone, "", "", st
	if st.kind == "start" || st.kind == "build" {
		via, probe, prelude = c.via, probeScript, hasGPU
		asking.env = slices.Concat(st.env, []string{"NVIDIA_VISIBLE_DEVICES=0"})
		if c.shared {
			asking.env = append(asking.env, "GPUHOOK_CACHE=shared:"+c.gpu.ID)
		}
		asking.env = append(asking.env, c.request...)
	}
	probed, plain := c.plain.run(c.t, alone, st, readOnly, probe)
	blocked, err := c.readProbe(probed)
	simtest.Check(c.t, err)
	_, gpu := c.gpu.run(c.t, via, asking, readOnly, prelude)

	rescue := st.unwritable != "" && plain.ExitCode != 0 && blocked && unwritableError.MatchString(plain.Stderr)
	switch {
	case rescue, c.rescued && st.kind == "check":
		// There is no result to compare with, so the script's own checks decide.
		if c.rescued = true; gpu.ExitCode != 0 {
			return []string{fmt.Sprint("an unwritable directory was not provided: ", gpu)}
		}
		return nil
	case st.unwritable == "always":
		c.t.Fatalf("without a GPU, the script must fail on an unwritable directory: %s", plain)
	case plain.ExitCode != st.exit:
		c.t.Fatalf("without a GPU, the script must exit with %d: %s", st.exit, plain)
	}
	differ := func(what string, plain, gpu any) {
		if plain != gpu {
			found = append(found, fmt.Sprintf("%s: %#v without a GPU, %#v with one", what, plain, gpu))
		}
	}
	differ("exit code", plain.ExitCode, gpu.ExitCode)
	differ("stdout", plain.Stdout, c.withoutAddedVariables(gpu.Stdout, plain.Stdout))
	differ("stderr", plain.Stderr, gpu.Stderr)
	return found
}

func (c *comparison) compareFiles() (found []string) {
	w := walk{layers: c.host.layers, stored: map[string]string{}}
	c.host.With(c.t).Do(func() error {
		for dir, tool := range c.tools {
			// The directory of a user whom root may become has that user's number after its name.
			for _, name := range []string{tool, tool + "@*"} {
				matches, err := filepath.Glob(fmt.Sprintf("/var/cache/gpuhook/caches/%d._.%s.*/tools/%s", c.uid, c.gpu.ID, name))
				if w.err = errors.Join(w.err, err); len(matches) > 0 {
					w.stored[dir] = matches[0]
				}
			}
		}
		w.visit("/", place{c.plain.Rootfs, c.plain.Layer}, place{c.gpu.Rootfs, c.gpu.Layer}, file{})
		for i, v := range c.script.volumes {
			plain, gpu := c.plain.volumeDir(i), c.gpu.volumeDir(i)
			w.visit(v.path, place{plain, plain}, place{gpu, gpu}, file{})
		}
		return w.err
	})
	for _, m := range w.found {
		if !c.permitsFile(m) {
			found = append(found, fmt.Sprintf("%s: %s without a GPU, %s with one", m.path, m.plain, m.gpu))
		}
	}
	return found
}
