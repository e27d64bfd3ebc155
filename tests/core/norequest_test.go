package core

import (
	"fmt"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

func replacing(from, to string) func(string) string {
	return func(config string) string { return strings.Replace(config, from, to, 1) }
}

func withAnnotations(entries string) func(string) string {
	return replacing(`"annotations":{`, `"annotations":{`+entries)
}

func TestOnlyARequestMeetsOurLimitsAndParser(t *testing.T) {
	t.Parallel()
	var many strings.Builder
	for i := range 20001 {
		fmt.Fprintf(&many, `"a%d":"",`, i)
	}
	const record = `"poststop":[],"prestart":[{"path":"` + simhost.BinDir + `/gpuhook-prestart","args":["gpuhook-prestart","prestart"],"env":["GPUHOOK_ADDED={"]}],`
	cases := map[string]struct {
		// only is the runtime that takes the result, if the other does not.
		only simhost.Runtime
		edit func(string) string
		// cause is why a request is refused. The hook alone has no use for the record, and serves it.
		cause string
	}{
		"20,001 arguments":   {"", replacing(`"last"`, strings.Repeat(`"",`, 20001)+`"last"`), `"args" has more entries than the limit`},
		"a 5 MiB annotation": {"", withAnnotations(`"big":"` + strings.Repeat("x", 5<<20) + `",`), "limit of 4 MiB"},
		"20,001 annotations": {simhost.Runc, withAnnotations(many.String()), `"annotations" has more entries than the limit`},
		"a bad record":       {"", replacing(`"hooks":{`, `"hooks":{`+record), "delete that entry"},
		"trailing bytes":     {simhost.Runc, func(c string) string { return c + `{"process":{"env":["` + gpu0 + `"]}} x` }, "after top-level value"},
		"a NUL and more":     {"", func(c string) string { return c + "\x00x" }, "after top-level value"},
		"a comment":          {simhost.Crun, replacing(`"env":[`, `"env":[ /* "`+gpu0+`", */ // ]`+"\n"), "invalid character '/'"},
		"odd spaces":         {simhost.Crun, replacing(`{`, "\v\f{"), "invalid character"},
		"a wrong type":       {simhost.Crun, replacing(`"cgroupsPath"`, `"mountLabel":7,"cgroupsPath"`), "cannot be a JSON number"},
		"an ignored key":     {simhost.Crun, replacing(`"hostname"`, `"Process":7,"hostname"`), "cannot be a JSON number"},
		"a repeated key":     {simhost.Crun, replacing(`"cwd"`, `"env":["A=1"],"cwd"`), "process.env is repeated"},
		"deep nesting":       {simhost.Crun, replacing(`{`, `{"x":`+strings.Repeat("[", 10001)+strings.Repeat("]", 10001)+`,`), "exceeded max depth"},
	}
	simtest.Each(t, simtest.Doors(), func(t *testing.T, via simhost.Via) {
		h := simtest.New(t, simhost.Options{})
		for name, c := range cases {
			if c.only != "" && c.only != via.Runtime {
				continue
			}
			for _, variable := range []string{"NVIDIA_VISIBLE_DEVICES=void", gpu0} {
				b := h.NewBundle(env(variable))
				b.Spec.Process.Args = []string{"sh", "-c", sayStarted, "last"}
				b.Spec.Annotations["some"] = "thing"
				// The hook is also run at this stage by set-ups that were made for NVIDIA's.
				b.Spec.Hooks = &specs.Hooks{Poststart: []specs.Hook{{Path: simhost.BinDir + "/gpuhook-prestart", Args: []string{"gpuhook-prestart", "poststart"}}}}
				simtest.Check(t, b.WriteSpec(via))
				file := b.Dir + "/config.json"
				config := c.edit(h.ReadFile(file))
				h.WriteFile(file, config, 0o644)
				r := b.Call(via, "run", "--bundle", b.Dir, b.ID)
				switch {
				case variable != gpu0:
					if r.ExitCode != 0 || r.Stdout != "started\n" || r.Stderr+r.HookStderr != "" || h.ReadFile(file) != config {
						t.Errorf("%s, no request: %.2000s", name, r)
					}
				case name == "a bad record" && via.Door != simhost.Shim:
					equal(t, name, r.Stdout, strings.TrimSpace(startedWithGPU))
				default:
					if r.ExitCode == 0 || r.Stdout != "" {
						t.Errorf("%s, a request: %.2000s", name, r)
					}
					contains(t, strings.ReplaceAll(r.Stderr+r.HookStderr, `\"`, `"`), c.cause, "makes a request, in NVIDIA_VISIBLE_DEVICES")
				}
			}
		}
	})
}

func TestRuntimeReportsAConfigThatNobodyCanRead(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	b := h.NewBundle(simhost.BundleOptions{Rootless: true})
	for _, script := range []string{"", "mkdir $f", ": >$f", `echo '{"process": }' >$f`, "echo [] >$f", "echo {} >$f; chmod 0 $f", "ln -s $f $f"} {
		h.Sh("f=" + b.Dir + "/config.json; rm -rf $f; " + script)
		for _, runtime := range []simhost.Runtime{simhost.Runc, simhost.Crun} {
			const line = "RUNTIME run -b DIR NAME"
			sameResult(t, shellCall(h, b, simhost.Via{Door: simhost.Shim, Runtime: runtime}, line), shellCall(h, b, simhost.Via{Runtime: runtime}, line))
		}
	}
}

// The shim cannot take its edits out of these bundles, whose request is gone.
func TestEditsOfAnEarlierStartAreNoRequest(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	via := simhost.Via{Door: simhost.Shim, Runtime: simhost.Crun}
	for name, script := range map[string]string{
		"a comment":          `sed -i 's|,"` + gpu0 + `"|/* & */|' config.json`,
		"a bad record":       `sed -i 's|` + gpu0 + `|A=1|; s|GPUHOOK_ADDED=|&x|' config.json`,
		"a read-only bundle": `sed -i 's|` + gpu0 + `|A=1|' config.json; mount -o bind,ro config.json config.json`,
	} {
		b := h.NewBundle(env(gpu0))
		b.Sh(via, "true")
		h.Sh("cd " + b.Dir + "; " + script)
		if r := b.Call(via, "run", "--bundle", b.Dir, b.ID); r.ExitCode != 0 || !strings.Contains(r.RuntimeLog, "keeps the devices and the hook of an earlier start") {
			t.Errorf("%s: %s", name, r)
		}
	}
}

func TestConfigThatIsAPipeIsLeftToTheRuntime(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	b := h.NewBundle(env())
	b.Spec.Process.Args = []string{"echo", "started"}
	simtest.Check(t, b.WriteSpec(plain))
	r := shellCall(h, b, simhost.Via{Door: simhost.Shim, Runtime: simhost.Runc},
		"cd DIR; mv config.json other; mkfifo config.json; cat other >config.json & RUNTIME run NAME")
	equal(t, "output", r.Stdout, "started")
	contains(t, r.Stderr, "warning", "cannot look for a request")
}
