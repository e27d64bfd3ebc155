// Package simtest is package simhost for tests: an error fails the test, and a
// host is closed when its test ends. Methods that it does not wrap are simhost's.
//
//	func TestExample(t *testing.T) {
//		simtest.Each(t, simtest.Doors(), func(t *testing.T, via simhost.Via) {
//			h := simtest.New(t, simhost.Options{})
//			b := h.NewBundle(simhost.BundleOptions{Env: []string{"NVIDIA_VISIBLE_DEVICES=0"}})
//			if got := b.Sh(via, simhost.OpenScript("/dev/nvidia2")); got != "allowed\n" {
//				t.Errorf("open GPU 0: %s", got)
//			}
//		})
//	}
package simtest

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"testing"

	"github.com/gpuhook/gpuhook/tests/assets"
	"github.com/gpuhook/gpuhook/tests/simgpu"
	"github.com/gpuhook/gpuhook/tests/simhost"
)

// Doors returns the usual ways into gpuhook: the hook alone and the shim, under runc and crun.
func Doors() []simhost.Via {
	return []simhost.Via{
		{Door: simhost.Prestart, Runtime: simhost.Runc},
		{Door: simhost.CreateRuntime, Runtime: simhost.Crun},
		{Door: simhost.Shim, Runtime: simhost.Runc},
		{Door: simhost.Shim, Runtime: simhost.Crun},
	}
}

// Each runs fn as a parallel subtest for each case, named as fmt prints the case.
func Each[T any](t *testing.T, cases []T, fn func(*testing.T, T)) {
	t.Helper()
	for _, c := range cases {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			t.Parallel()
			fn(t, c)
		})
	}
}

// Check fails the test if err is not nil. If the machine cannot provide a
// host, as without root, it skips the test instead, except under CI=true.
func Check(t testing.TB, err error) {
	t.Helper()
	if errors.Is(err, simhost.ErrUnavailable) && os.Getenv("CI") != "true" {
		t.Skip(err)
	}
	if err != nil {
		t.Fatal(err)
	}
}

// DefaultMachine is simhost.DefaultMachine.
func DefaultMachine(t testing.TB) simgpu.Machine {
	t.Helper()
	m, err := simhost.DefaultMachine()
	Check(t, err)
	return m
}

// AssetDir is simhost.AssetDir.
func AssetDir(t testing.TB, a *assets.Asset) string {
	t.Helper()
	dir, err := simhost.AssetDir(a)
	Check(t, err)
	return dir
}

// A Host is a simulated host that belongs to a test.
type Host struct {
	*simhost.Host
	t testing.TB
}

// New starts a host for the test.
func New(t testing.TB, o simhost.Options) *Host {
	t.Helper()
	h, err := simhost.New(o)
	Check(t, err)
	t.Cleanup(func() {
		if text := h.Syslog(); t.Failed() && text != "" {
			t.Logf("syslog:\n%s", text)
		}
		Check(t, h.Close())
	})
	return &Host{h, t}
}

// With returns the same host for use in a subtest.
func (h *Host) With(t testing.TB) *Host { return &Host{h.Host, t} }

// Run runs a command, whatever its exit code.
func (h *Host) Run(c simhost.Cmd) simhost.Result {
	h.t.Helper()
	r, err := h.Host.Run(c)
	Check(h.t, err)
	return r
}

// Sh runs a script that must succeed, and returns its output.
func (h *Host) Sh(script string) string {
	h.t.Helper()
	out, err := h.Host.Sh(script)
	Check(h.t, err)
	return out
}

// Start starts a daemon. Its output is logged if the test fails.
func (h *Host) Start(c simhost.Cmd) *simhost.Process {
	h.t.Helper()
	p, err := h.Host.Start(c)
	Check(h.t, err)
	h.t.Cleanup(func() {
		if h.t.Failed() {
			stdout, stderr := p.Output()
			h.t.Logf("output of %s:\n%s%s", c.Args[0], stdout, stderr)
		}
	})
	return p
}

// Do runs fn inside the host.
func (h *Host) Do(fn func() error) {
	h.t.Helper()
	Check(h.t, h.Host.Do(fn))
}

// ReadFile reads a file of the host.
func (h *Host) ReadFile(path string) string {
	h.t.Helper()
	content, err := h.Host.ReadFile(path)
	Check(h.t, err)
	return content
}

// WriteFile writes a file of the host, and creates the folders above it.
func (h *Host) WriteFile(path, content string, mode fs.FileMode) {
	h.t.Helper()
	Check(h.t, h.Host.WriteFile(path, content, mode))
}

// WriteConfig writes gpuhook's settings.
func (h *Host) WriteConfig(toml string) {
	h.t.Helper()
	Check(h.t, h.Host.WriteConfig(toml))
}

// SetMachine replaces the GPUs.
func (h *Host) SetMachine(m simgpu.Machine) {
	h.t.Helper()
	Check(h.t, h.Host.SetMachine(m))
}

// A Bundle is a bundle that belongs to a test.
type Bundle struct {
	*simhost.Bundle
	t testing.TB
}

// NewBundle makes a bundle.
func (h *Host) NewBundle(o simhost.BundleOptions) *Bundle {
	h.t.Helper()
	b, err := h.Host.NewBundle(o)
	Check(h.t, err)
	return &Bundle{b, h.t}
}

// Run runs the container, whatever its exit code.
func (b *Bundle) Run(via simhost.Via, args ...string) simhost.Result {
	b.t.Helper()
	r, err := b.Bundle.Run(via, args...)
	Check(b.t, err)
	return r
}

// Sh runs the container with a script that must succeed under "sh -e", and returns its output.
func (b *Bundle) Sh(via simhost.Via, script string) string {
	b.t.Helper()
	r := b.Run(via, "sh", "-ec", script)
	Check(b.t, r.Err())
	return r.Stdout
}

// Start starts the container in the background, which must succeed.
func (b *Bundle) Start(via simhost.Via, args ...string) {
	b.t.Helper()
	r, err := b.Bundle.Start(via, args...)
	Check(b.t, err)
	Check(b.t, r.Err())
}

// Call calls the runtime, or the shim, whatever its exit code.
func (b *Bundle) Call(via simhost.Via, args ...string) simhost.Result {
	b.t.Helper()
	r, err := b.Bundle.Call(via, args...)
	Check(b.t, err)
	return r
}

// Changes lists what was written over the image.
func (b *Bundle) Changes() []string {
	b.t.Helper()
	paths, err := b.Bundle.Changes()
	Check(b.t, err)
	return paths
}
