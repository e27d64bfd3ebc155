// Package doctor tests "gpuhook doctor", on simulated hosts with one fault each.
package doctor

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/gpuhook/gpuhook/tests/simgpu"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

type finding struct{ Level, Check, Message, Fix string }

// report is the documented JSON.
type report struct {
	Version          int
	Findings, Unseen []finding

	t *testing.T
	h *simtest.Host
}

func healthyMachine(t *testing.T) simgpu.Machine {
	m := simtest.DefaultMachine(t)
	for i := range m.GPUs {
		m.GPUs[i].Persistence = true
	}
	return m
}

// newHost has only the engines that its layers bring, whatever the machine has.
func newHost(t *testing.T, o simhost.Options) *simtest.Host {
	if o.Machine == nil && o.Driver != simhost.NoDriver {
		o.Machine = new(healthyMachine(t))
	}
	h := simtest.New(t, o)
	h.WriteFile("/usr/local/bin/sudo", "#!/bin/sh\nexec \"$@\"\n", 0o755)
	script := "cd /usr/bin; rm -rf /etc/cdi /etc/docker /etc/nvidia-container-runtime nvidia-ctk nvidia-cdi-hook nvidia-container-* kubelet\n"
	for _, engine := range []string{"dockerd", "containerd", "podman", "crio"} {
		brought := false
		for _, layer := range o.Layers {
			brought = brought || strings.HasPrefix(layer.Name, strings.TrimSuffix(engine, "d"))
		}
		if !brought {
			script += "rm -f " + engine + " ../sbin/" + engine + "\n"
		}
	}
	h.Sh(script)
	return h
}

// examine runs doctor, and checks what holds for every report.
func examine(t *testing.T, h *simtest.Host, c simhost.Cmd) report {
	t.Helper()
	c.Args = append([]string{"gpuhook", "doctor", "--json"}, c.Args...)
	out := h.With(t).Run(c)
	r := report{t: t, h: h.With(t)}
	if err := json.Unmarshal([]byte(out.Stdout), &r); err != nil || r.Version != 1 || r.Unseen == nil || out.Stderr != "" {
		t.Fatalf("%v: %s", err, out)
	}
	status, rank := 0, 0
	for _, f := range r.Findings {
		before := rank
		if rank = slices.Index([]string{"error", "warning", "ok"}, f.Level); rank < before || (f.Fix == "") != (f.Level == "ok") {
			t.Errorf("out of order, or with the wrong fix: %v", f)
		}
		if f.Level == "error" {
			status = 1
		}
	}
	if out.ExitCode != status {
		t.Errorf("want status %d: %s", status, out)
	}
	return r
}

func asRoot(t *testing.T, h *simtest.Host, args ...string) report {
	t.Helper()
	return examine(t, h, simhost.Cmd{Args: args})
}

// has checks the whole list of problems, each as LEVEL:CHECK, and of what was not seen, as unseen:CHECK.
func (r report) has(want string) report {
	r.t.Helper()
	var got []string
	for _, f := range r.Findings {
		if f.Level != "ok" {
			got = append(got, f.Level+":"+f.Check)
		}
	}
	for _, f := range r.Unseen {
		got = append(got, "unseen:"+f.Check)
	}
	if !slices.Equal(got, strings.Fields(want)) {
		r.t.Fatalf("got %v, want [%s]:\n%s", got, want, r)
	}
	return r
}

func (r report) String() string {
	var out strings.Builder
	for _, f := range slices.Concat(r.Findings, r.Unseen) {
		out.WriteString(f.Level + " " + f.Check + ": " + f.Message + " $ " + f.Fix + "\n")
	}
	return out.String()
}

func (r report) says(phrases ...string) report {
	r.t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(r.String(), phrase) {
			r.t.Errorf("no %q in:\n%s", phrase, r)
		}
	}
	return r
}

// mend runs the first problem's fix. A simulated host has no services to restart.
func (r report) mend() {
	r.t.Helper()
	command, _, _ := strings.Cut(r.Findings[0].Fix, " && sudo systemctl")
	r.h.Sh(command)
}
