package explain

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

func TestOperationsHaveTheOwnersAndModesOfTheStart(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	for name, c := range map[string]struct {
		via simhost.Via
		o   simhost.BundleOptions
	}{
		"hook":           {viaHook, simhost.BundleOptions{UID: 1234}},
		"read-only root": {viaHook, simhost.BundleOptions{UID: 1234, ReadOnlyRoot: true}},
		"user namespace": {simhost.Via{Door: simhost.Shim, Runtime: simhost.RuncCurrent}, simhost.BundleOptions{UID: 5, UserNamespace: true}},
	} {
		t.Run(name, func(t *testing.T) {
			c.o.Env = []string{gpu0, "GPUHOOK_CACHE=on"}
			b := newBundle(t, h, c.o)
			a := askBundle(t, h, b, c.via).says("Operations")
			planned := map[string]string{}
			for _, op := range a.Operations {
				need := map[bool]string{true: "required", false: "optional"}[op.Required]
				where := map[bool]string{true: "on the host:"}[op.OnHost]
				a.says(strings.Join([]string{op.Action, need, op.Access, op.Owner, op.Mode, where, op.Path}, " "))
				if len(op.Otherwise) > 0 && !strings.Contains(a.text, "\n    else "+op.Otherwise[0].Action+" ") {
					t.Errorf("the fallback of %v is not indented in:\n%s", op, a.text)
				}
				switch op.Action {
				case "bind":
					if op.Access == "" || op.Detail == "" {
						t.Errorf("%v lacks its access or its source", op)
					}
				case "bind-ours":
					delete(planned, op.Path) // It covers the mount point.
				case "mkdir", "mknod", "write", "mount-tmpfs", "chown":
					// A simulated container's /proc has no directory of the driver's to mask.
					if !strings.HasPrefix(op.Path, "/proc/") {
						planned[op.Path] = op.Owner + " " + op.Mode
					}
				}
			}
			if planned["/etc/ld.so.cache"] == "" && !c.o.ReadOnlyRoot || planned["/.gpuhook"] == "" {
				t.Fatalf("the loader's cache or the driver's directory is missing:\n%s", a.text)
			}

			b.Start(c.via, "sleep", "600")
			var script, want strings.Builder
			for path, rights := range planned {
				fmt.Fprintf(&script, "stat -c '%%n %%u:%%g %%04a' %s\n", path)
				fmt.Fprintln(&want, path, rights)
			}
			if got := inside(t, b, c.via, script.String()); got != want.String() {
				t.Errorf("the container has\n%s\nbut the plan\n%s", got, &want)
			}
			running := ask(t, h, "--container", b.ID)
			if running.Operations == nil || len(running.Operations) > 0 || strings.Contains(running.text, "Operations") {
				t.Errorf("a running container has the operations %#v:\n%s", running.Operations, running.text)
			}
		})
	}
}

func TestOperationsOnTheHostAreMarked(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	h.Sh("rm /dev/nvidia3")
	b := newBundle(t, h, env("NVIDIA_VISIBLE_DEVICES=1"))
	a := askBundle(t, h, b, viaHook).says("make-host-node required 0:0 0666 on the host: /dev/nvidia3 (195:3)")
	if !slices.ContainsFunc(a.Operations, func(op operation) bool { return op.Action == "make-host-node" && op.OnHost }) {
		t.Errorf("got %v", a.Operations)
	}
	if a = askBundle(t, h, newBundle(t, h, env()), viaShim); a.Operations == nil || len(a.Operations) > 0 {
		t.Errorf("with no request, got %#v", a.Operations)
	}
}
