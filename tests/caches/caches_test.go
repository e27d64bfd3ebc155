// Package caches tests shared compile caches, and the commands that manage them.
package caches

import (
	"encoding/json"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

const (
	store    = "/var/cache/gpuhook"
	allowAll = "[cache]\nallow-shared = true\n"
	arch     = runtime.GOARCH
)

var (
	hookAlone = simhost.Via{Door: simhost.CreateRuntime, Runtime: simhost.Crun}
	shim      = simhost.Via{Door: simhost.Shim, Runtime: simhost.Crun}
	inside    = simhost.Via{Door: simhost.CreateContainer, Runtime: simhost.Runc}
)

// newHost has no driver, which caches do not need.
func newHost(t *testing.T) *simtest.Host {
	t.Helper()
	h := simtest.New(t, simhost.Options{Driver: simhost.NoDriver, NoNVTX: true})
	h.WriteConfig(allowAll)
	// The machine may have a store of its own.
	h.Sh("rm -rf " + store)
	return h
}

// sharing returns a container with the cache of that name, HOME=/home/u and a /tmp.
func sharing(h *simtest.Host, name string, o simhost.BundleOptions) *simtest.Bundle {
	o.Env = append([]string{"GPUHOOK_CACHE=shared:" + name, "HOME=/home/u", "USER=u"}, o.Env...)
	b := h.NewBundle(o)
	h.Sh("cd " + b.Rootfs + "; mkdir -p home/u tmp; chown --reference=. home home/u tmp; chmod 1777 tmp")
	return b
}

func plain(h *simtest.Host, name string, env ...string) *simtest.Bundle {
	return sharing(h, name, simhost.BundleOptions{Env: env})
}

func volume(h *simtest.Host, b *simtest.Bundle, source, destination string) {
	h.Sh("mkdir -p " + source)
	b.Spec.Mounts = append(b.Spec.Mounts, specs.Mount{Source: source, Destination: destination, Type: "bind", Options: []string{"rbind"}})
}

// seen is what a container saw.
type seen struct {
	output string
	// ids holds the caches that are mounted, and folders each tool's mount point.
	ids      []string
	folders  map[string]string
	warnings string
}

// look runs a script, and checks the flags of every mount from a store.
func look(t *testing.T, b *simtest.Bundle, via simhost.Via, script string) seen {
	t.Helper()
	parts := strings.Split(b.Sh(via, script+"\necho ===; cat /proc/self/mountinfo; echo ===; cat /dev/gpuhook/report.json"), "===\n")
	s := seen{output: parts[0], folders: map[string]string{}}
	for line := range strings.Lines(parts[1]) {
		fields := strings.Fields(line)
		above, tool, ok := strings.Cut(fields[3], "/tools/")
		if !ok {
			continue
		}
		s.folders[tool] = fields[4]
		s.ids = slices.Compact(append(s.ids, above[strings.LastIndexByte(above, '/')+1:]))
		if !strings.HasPrefix(fields[5], "rw,nosuid,nodev") || strings.Contains(fields[5], "noexec") {
			t.Errorf("%s is mounted %s", fields[4], fields[5])
		}
	}
	var report struct {
		Warnings []struct{ Code, Message string }
	}
	simtest.Check(t, json.Unmarshal([]byte(parts[2]), &report))
	for _, w := range report.Warnings {
		s.warnings += w.Code + ": " + w.Message + "\n"
	}
	return s
}

func gpuhook(h *simtest.Host, args string) simhost.Result {
	return h.Run(simhost.Cmd{Args: strings.Fields("gpuhook cache " + args)})
}

type listed struct {
	ID, Name, Namespace, Arch string
	UID                       int
	SizeBytes                 int64
	LastUse                   time.Time
	InUse, Partial            bool
}

func list(t *testing.T, h *simtest.Host) []listed {
	t.Helper()
	var out struct {
		Version int
		Caches  []listed
	}
	simtest.Check(t, json.Unmarshal([]byte(h.Sh("gpuhook cache list --json")), &out))
	equal(t, "the list's version", out.Version, 1)
	return out.Caches
}

// names lists the caches, oldest first, with a star after those in use.
func names(t *testing.T, h *simtest.Host) string {
	t.Helper()
	var all []string
	for _, c := range list(t, h) {
		all = append(all, c.Name+map[bool]string{true: "*"}[c.InUse])
	}
	return strings.Join(all, " ")
}

// stop ends a container that Start started, and waits until it is gone.
func stop(t *testing.T, b *simtest.Bundle, via simhost.Via) {
	t.Helper()
	simtest.Check(t, b.Call(via, "delete", "--force", b.ID).Err())
}

// await waits for a script to succeed on the host.
func await(h *simtest.Host, script string) {
	h.Sh("n=0; until " + script + "; do test $((n += 1)) -lt 3000; sleep 0.01; done")
}

func equal(t *testing.T, what string, got, want any) {
	t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("%s:\n got %v\nwant %v", what, got, want)
	}
}

func contains(t *testing.T, got string, want ...string) {
	t.Helper()
	for _, part := range want {
		if !strings.Contains(got, part) {
			t.Errorf("%q is not in:\n%s", part, got)
		}
	}
}

func refused(t *testing.T, r simhost.Result, status int, want ...string) {
	t.Helper()
	if r.ExitCode != status {
		t.Errorf("want exit code %d: %s", status, r)
	}
	contains(t, r.Stderr, want...)
}
