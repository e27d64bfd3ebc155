// Package compat tests CDI, and gpuhook under the names and settings of NVIDIA's toolkit.
package compat

import (
	"strings"
	"testing"

	"tags.cncf.io/container-device-interface/pkg/cdi"

	"github.com/gpuhook/gpuhook/tests/simgpu"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

var (
	runc     = simhost.Via{Door: simhost.Plain, Runtime: simhost.Runc}
	crun     = simhost.Via{Door: simhost.Plain, Runtime: simhost.Crun}
	viaHook  = simhost.Via{Door: simhost.Prestart}
	viaShim  = simhost.Via{Door: simhost.Shim}
	runtimes = []simhost.Via{runc, crun}
)

const (
	multiarch = "/usr/lib/x86_64-linux-gnu"
	// usableGPUs prints the GPU nodes that a container has and may open.
	usableGPUs = `echo $(for n in /dev/nvidia[0-9]*; do (: <$n) 2>&1 | grep -q 'No such device' && echo ${n##*/}; done)` + "\n"
	// capabilities prints those in the container's report.
	capabilities = `echo $(sed -n '/"capabilities"/,/]/p' /dev/gpuhook/report.json | tr -d '",[]:' | sed 1d)` + "\n"
)

// A host has the links of the compat package.
type host struct {
	*simtest.Host
	t       *testing.T
	machine simgpu.Machine
}

// newHost has DefaultMachine's GPUs, with the minors 2, 3 and 0, as change leaves them.
func newHost(t *testing.T, o simhost.Options, change func(*simgpu.Machine)) *host {
	t.Helper()
	m := simtest.DefaultMachine(t)
	if change != nil {
		change(&m)
	}
	if o.Driver != simhost.NoDriver {
		o.Machine = &m
	}
	h := &host{simtest.New(t, o), t, m}
	h.Sh("cd " + simhost.BinDir + `; ln -s gpuhook-prestart nvidia-container-runtime-hook; ln -s gpuhook-runtime nvidia-container-runtime
		ln -s gpuhook-prestart nvidia-cdi-hook; for name in nvidia-container-cli nvidia-ctk; do ln -s gpuhook $name; done`)
	return h
}

func (h *host) with(t *testing.T) *host { return &host{h.With(t), t, h.machine} }

func (h *host) run(line string) simhost.Result {
	h.t.Helper()
	return h.Run(simhost.Cmd{Args: strings.Fields(line)})
}

func (h *host) bundle(env ...string) *simtest.Bundle {
	h.t.Helper()
	return h.NewBundle(simhost.BundleOptions{Env: env})
}

// inject edits a bundle's spec as an engine does, from the specs in the usual folders.
func (h *host) inject(b *simtest.Bundle, devices ...string) *simtest.Bundle {
	h.t.Helper()
	h.Do(func() error {
		cache, _ := cdi.NewCache(cdi.WithAutoRefresh(false))
		if err := cache.Refresh(); err != nil {
			return err
		}
		_, err := cache.InjectDevices(b.Spec, devices...)
		return err
	})
	return b
}

func (h *host) equal(what, got, want string) {
	h.t.Helper()
	if got = strings.TrimSpace(got); got != want {
		h.t.Errorf("%s: got\n%s\nwant\n%s", what, got, want)
	}
}

func (h *host) contains(text string, parts ...string) {
	h.t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			h.t.Errorf("no %q in:\n%s", part, text)
		}
	}
}

// fails checks that a command or a container failed, with a message that holds all parts.
func (h *host) fails(r simhost.Result, parts ...string) {
	h.t.Helper()
	if r.ExitCode == 0 || r.Stdout != "" {
		h.t.Errorf("want a failure, got %s", r)
	}
	// runc quotes a hook's output.
	h.contains(strings.ReplaceAll(r.Stderr+r.HookStderr, `\"`, `"`), parts...)
}

// loaded is a script that prints the file which the loader opens for each name.
func loaded(names ...string) string {
	return "for name in " + strings.Join(names, " ") + `; do
		readlink -f "$(LD_TRACE_LOADED_OBJECTS=1 LD_PRELOAD=$name /bin/sh | sed -n "s/^\t$name => \(.*\) (.*/\1/p")"; done` + "\n"
}
