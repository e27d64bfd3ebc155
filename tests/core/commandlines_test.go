package core

import (
	"regexp"
	"strings"
	"testing"

	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

const (
	startedWithGPU = "started nvidia2\n"
	sayStarted     = "echo started $(ls /dev | grep 'nvidia[0-9]') $(test -e /dev/nvidiactl && test ! -s " + ourLibs + "/libcuda.so.1 && echo no driver)"
)

// shellCall runs a bash line in which RUNTIME stands for the runtime or the shim.
func shellCall(h *simtest.Host, b *simtest.Bundle, via simhost.Via, line string) simhost.Result {
	cmd := b.Command(via)
	program := "/usr/libexec/runtimes/" + string(via.Runtime) + "/" + strings.Split(string(via.Runtime), "-")[0]
	if via.Door == simhost.Shim {
		program = cmd.Env[0] + " " + shim
	}
	line = strings.NewReplacer("RUNTIME", program, "DIR", b.Dir, "NAME", b.ID).Replace(line)
	cmd.Args, cmd.Env, cmd.Dir = []string{"bash", "-c", line}, nil, "/bundles"
	return h.Run(cmd)
}

// The bare runtime says what each line means. With no request the shim must do
// the same; with one, a container that starts must have its GPU.
func TestShimReadsCommandLinesAsItsRuntimeDoes(t *testing.T) {
	t.Parallel()
	const thenStart = " && RUNTIME start NAME && while RUNTIME state NAME | grep -q running; do sleep 0.02; done && RUNTIME delete NAME"
	const thenWait = " && while RUNTIME state NAME | grep -q running; do sleep 0.02; done && RUNTIME delete NAME"
	both := map[string]bool{
		"RUNTIME --rootless false -- run --b DIR -- NAME":                true,
		"RUNTIME run -b /missing -b DIR NAME":                            true,
		"ln -sfn DIR/rootfs /tmp/NAME; RUNTIME run -b /tmp/NAME/.. NAME": true,
		"RUNTIME --version run NAME":                                     false,
		"RUNTIME -v run -b DIR NAME":                                     false,
		"RUNTIME run -b /missing NAME":                                   false,
		"RUNTIME run NAME":                                               false,
	}
	runc := map[string]bool{
		"RUNTIME --version=false run --help=false -bundle DIR NAME": true,
		"RUNTIME run NAME -b=DIR":                                   true,
		"cd DIR; RUNTIME run -b /missing -b= NAME":                  true,
	}
	crun := map[string]bool{
		"RUNTIME --cgroup-man cgroupfs --log-f json run --bund DIR NAME": true,
		"RUNTIME run -bNAME NAME":                           true,
		"RUNTIME create --pid -b --bu=DIR NAME" + thenStart: true,
		"RUNTIME run -dbNAME NAME" + thenWait:               true,
		"RUNTIME run -db DIR NAME" + thenWait:               true,
		"RUNTIME --vers run -b DIR NAME":                    false,
		"RUNTIME run -b DIR -d? NAME":                       false,
	}
	// The bundle's own config.json asks for nothing, or is missing.
	const moved = "mv DIR/config.json DIR/other; "
	for _, line := range []string{
		"RUNTIME run -b DIR --conf NAME/other NAME",
		"echo {} >DIR/config.json; cd DIR; RUNTIME run -fother NAME",
		"RUNTIME run -b DIR --config <(cat DIR/other) NAME",
		"RUNTIME run -b DIR -f<(cat DIR/other) NAME",
		"cat DIR/other | RUNTIME run -b DIR -f /dev/stdin NAME",
		"ln -sfn /dev/stdin DIR/link; RUNTIME run -b DIR -f DIR/link NAME <DIR/other",
		"RUNTIME run -b DIR -f /dev/fd/7 NAME 7<DIR/other",
	} {
		crun[moved+line] = true
	}
	simtest.Each(t, []simhost.Runtime{simhost.Runc, simhost.RuncCurrent, simhost.Crun}, func(t *testing.T, runtime simhost.Runtime) {
		h := simtest.New(t, simhost.Options{})
		own := runc
		if runtime == simhost.Crun {
			own = crun
		}
		for _, lines := range []map[string]bool{both, own} {
			for line, starts := range lines {
				b := h.NewBundle(env())
				// The listing shows any descriptor of the shim's that reaches the container.
				b.Spec.Process.Args = []string{"sh", "-c", sayStarted + "; ls /proc/self/fd >&2"}
				run := func(door simhost.Door) simhost.Result {
					via := simhost.Via{Door: door, Runtime: runtime}
					simtest.Check(t, b.WriteSpec(via))
					return shellCall(h, b, via, line)
				}
				bare := run(simhost.Plain)
				if (bare.Stdout == "started\n") != starts {
					t.Errorf("the runtime itself: %s", bare)
				}
				sameResult(t, run(simhost.Shim), bare)
				b.Spec.Process.Env = append(b.Spec.Process.Env, gpu0)
				if starts {
					bare.Stdout = startedWithGPU
				} else {
					// The shim would refuse this, if it took the line for a start.
					b.Spec.Process.Env = append(b.Spec.Process.Env, "NVIDIA_VISIBLE_DEVICES=7")
				}
				sameResult(t, run(simhost.Shim), bare)
			}
		}
	})
}

var timestamp = regexp.MustCompile(`\d{4}-\d\d-\d\dT[\d:.]+`)

func sameResult(t *testing.T, got, want simhost.Result) {
	t.Helper()
	if got.ExitCode != want.ExitCode || got.Stdout != want.Stdout || got.RuntimeLog != want.RuntimeLog ||
		timestamp.ReplaceAllString(got.Stderr, "") != timestamp.ReplaceAllString(want.Stderr, "") {
		t.Errorf("got %.2000s\nwant %.2000s", got, want)
	}
}

func TestRootlessCrunReadsAConfigFromElsewhere(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	via := simhost.Via{Door: simhost.Shim, Runtime: simhost.Crun}
	run := func(variable, config string) simhost.Result {
		b := h.NewBundle(simhost.BundleOptions{Rootless: true, Env: []string{variable}})
		b.Spec.Process.Args = []string{"sh", "-c", sayStarted}
		simtest.Check(t, b.WriteSpec(via))
		return shellCall(h, b, via, "mv DIR/config.json DIR/other; RUNTIME run -b DIR -f "+config+" NAME")
	}
	equal(t, "a file", run(gpu0, "DIR/other").Stdout, "started nvidia2")
	equal(t, "a pipe with no request", run("A=1", "<(cat DIR/other)").Stdout, "started")
	contains(t, run(gpu0, "<(cat DIR/other)").Stderr, "gpuhook: --config is a pipe", "write the configuration to a file")
}
