// Package explain tests "gpuhook explain" against what real containers get.
package explain

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

var (
	plain   = simhost.Via{Door: simhost.Plain}
	viaHook = simhost.Via{Door: simhost.CreateRuntime}
	viaShim = simhost.Via{Door: simhost.Shim}
)

const (
	gpu0    = "NVIDIA_VISIBLE_DEVICES=0"
	ourLibs = "/.gpuhook/lib64"
)

// answer is the documented JSON, and the text for the same question.
type answer struct {
	Version int
	Subject struct {
		Kind, Path, Door, ID string
		PID                  int
	}
	Refused  bool
	Problems []struct {
		Level, Code, Message string
		AtStart              bool
	}
	Request struct {
		Devices []string
		Origins map[string]string
	}
	GPUs []struct {
		Index, Minor int
		UUID         string
		MIG          []string
	}
	Loader []struct{ Name, Path, File, Source, Via, Problem string }
	Nodes  []struct {
		Path, Reason string
		Admitted     *bool
	}
	Files   []struct{ Kind, Path, Source, Reason string }
	Links   []struct{ Path, Target, Reason string }
	Caches  []struct{ Path, Action, Reason string }
	Env     []string
	Skipped []struct{ Code, Message string }

	Operations []operation

	text string
	t    *testing.T
}

type operation struct {
	Action, Path, Detail, Owner, Mode, Access string
	OnHost, Required                          bool
	Otherwise                                 []operation
}

// ask runs explain for JSON and for text, and checks what holds for every answer.
func ask(t *testing.T, h *simtest.Host, args ...string) answer {
	t.Helper()
	return askAs(t, h, 0, args...)
}

func askAs(t *testing.T, h *simtest.Host, uid int, args ...string) answer {
	t.Helper()
	args = append([]string{"gpuhook", "explain"}, args...)
	text := h.With(t).Run(simhost.Cmd{UID: uid, Args: args})
	data := h.With(t).Run(simhost.Cmd{UID: uid, Args: append(args, "--json")})
	a := answer{text: text.Stdout, t: t}
	if err := json.Unmarshal([]byte(data.Stdout), &a); err != nil || a.Version != 1 || strings.Contains(data.Stdout, ": null") {
		t.Fatalf("%v: %s", err, data)
	}
	status := 0
	for _, p := range a.Problems {
		if p.Level == "error" {
			status = 1
		}
		a.says("[" + p.Code + "]")
	}
	if text.ExitCode != status || data.ExitCode != status || text.Stderr+data.Stderr != "" {
		t.Errorf("want status %d and no other message: %s\n%s", status, text, data)
	}
	simtest.CheckPage(t, text.Stdout)
	return a
}

// has checks the whole list of problems, each as LEVEL:CODE.
func (a answer) has(want ...string) answer {
	a.t.Helper()
	var got []string
	for _, p := range a.Problems {
		got = append(got, p.Level+":"+p.Code)
	}
	if !slices.Equal(slices.Compact(got), want) {
		a.t.Errorf("got the problems %v, want %v:\n%s", got, want, a.text)
	}
	return a
}

// says looks for phrases in the text, wherever its lines break.
func (a answer) says(phrases ...string) answer {
	a.t.Helper()
	squeeze := func(s string) string { return strings.Join(strings.Fields(s), "") }
	for _, phrase := range phrases {
		if !strings.Contains(squeeze(a.text), squeeze(phrase)) {
			a.t.Errorf("no %q in:\n%s", phrase, a.text)
		}
	}
	return a
}

// newBundle has a /dev/shm that is large enough to go unmentioned.
func newBundle(t *testing.T, h *simtest.Host, o simhost.BundleOptions) *simtest.Bundle {
	b := h.With(t).NewBundle(o)
	setShm(b, "1g")
	return b
}

func setShm(b *simtest.Bundle, size string) {
	at := slices.IndexFunc(b.Spec.Mounts, func(m specs.Mount) bool { return m.Destination == "/dev/shm" })
	b.Spec.Mounts[at].Options = []string{"mode=1777", "size=" + size}
}

func env(variables ...string) simhost.BundleOptions { return simhost.BundleOptions{Env: variables} }

// askBundle explains a bundle as it is before a start through via.
func askBundle(t *testing.T, h *simtest.Host, b *simtest.Bundle, via simhost.Via, args ...string) answer {
	t.Helper()
	simtest.Check(t, b.WriteSpec(via))
	return ask(t, h, append([]string{"--bundle", b.Dir}, args...)...)
}

// inside runs a script in a running container.
func inside(t *testing.T, b *simtest.Bundle, via simhost.Via, script string) string {
	t.Helper()
	r := b.Call(via, "exec", b.ID, "sh", "-ec", script)
	simtest.Check(t, r.Err())
	return r.Stdout
}
