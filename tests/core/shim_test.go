package core

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

const shim = simhost.BinDir + "/gpuhook-runtime"

// echoRuntime installs a runtime that prints its arguments, to show what the shim passes on.
func echoRuntime(h *simtest.Host) {
	h.WriteFile("/opt/echo", "#!/bin/sh\nprintf '[%s]' \"$@\"; exit 7\n", 0o755)
	h.WriteConfig(`runtime.programs = ["missing", "/opt/echo"]`)
}

func TestShimEditsOnlyWhenAContainerIsMade(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	echoRuntime(h)
	for line, edits := range map[string]bool{
		"create --bundle DIR id":                         true,
		"--root create --log-format=json run -b DIR id":  true,
		"-debug --systemd-cgroup restore -bundle=DIR id": true,
		"create id --pid-file -b --bundle DIR":           true,
		"run -bDIR id":                                   true,
		"run id":                                         true,
		"--root run state create":                        false,
		"exec id create --bundle DIR":                    false,
		"create --help":                                  false,
		"features":                                       false,
		"--version":                                      false,
	} {
		b := h.NewBundle(env(gpu0))
		simtest.Check(t, b.WriteSpec(plain))
		args, dir := strings.Fields(strings.ReplaceAll(line, "DIR", b.Dir)), b.Dir
		if strings.Contains(line, "DIR") {
			dir = "/"
		}
		r := h.Run(simhost.Cmd{Args: append([]string{shim}, args...), Dir: dir})
		if r.ExitCode != 7 || r.Stdout != "["+strings.Join(args, "][")+"]" {
			t.Errorf("%s: %s", line, r)
		}
		if got := strings.Contains(h.ReadFile(b.Dir+"/config.json"), "--grant="); got != edits {
			t.Errorf("%s: edited is %v", line, got)
		}
	}
}

func TestShimPassesDescriptorsAndExitCode(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	simtest.Each(t, []simhost.Runtime{simhost.Runc, simhost.Crun}, func(t *testing.T, runtime simhost.Runtime) {
		via := simhost.Via{Door: simhost.Shim, Runtime: runtime}
		b := h.With(t).NewBundle(env(gpu0))
		b.Spec.Process.Args = []string{"sh", "-c", "cat; cat <&3; exit 42"}
		simtest.Check(t, b.WriteSpec(via))
		r, w, err := os.Pipe()
		simtest.Check(t, err)
		defer r.Close()
		_, err = w.WriteString("three")
		simtest.Check(t, err)
		simtest.Check(t, w.Close())
		cmd := b.Command(via, "run", "--preserve-fds", "1", "--bundle", b.Dir, b.ID)
		cmd.Stdin, cmd.ExtraFiles = strings.NewReader("zero "), []*os.File{r}
		if got := h.With(t).Run(cmd); got.Stdout != "zero three" || got.ExitCode != 42 {
			t.Error(got)
		}
	})
}

func TestShimKeepsUnknownJSONAndNothingStale(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	b := h.NewBundle(env(gpu0))
	b.Spec.Process.Args = []string{"sh", "-c", listNodes}
	simtest.Check(t, b.WriteSpec(plain))
	file := b.Dir + "/config.json"
	const unknown = `{"future": {"big": 18446744073709551615},  `
	h.WriteFile(file, unknown+h.ReadFile(file)[1:], 0o644)
	rerun := func(from, to string) string {
		h.WriteFile(file, strings.Replace(h.ReadFile(file), from, to, 1), 0o644)
		r := b.Call(viaShim, "run", "--bundle", b.Dir, b.ID)
		simtest.Check(t, r.Err())
		if config := h.ReadFile(file); !strings.HasPrefix(config, unknown) || !json.Valid([]byte(config)) {
			t.Errorf("config.json is now %s", config)
		}
		return r.Stdout
	}
	equal(t, "GPU 0", rerun(gpu0, gpu0), "nvidia-uvm nvidia-uvm-tools nvidia2 nvidiactl")
	once := h.ReadFile(file)
	contains(t, once, `"path":"/dev/nvidia2"`, `"major":195,"minor":2,"access":"rwm"`)
	equal(t, "link for systemd", h.Sh("readlink -f /dev/char/195:2"), "/dev/nvidia2")
	rerun(gpu0, gpu0)
	equal(t, "config.json after a second run", h.ReadFile(file), once)
	equal(t, "GPU 1", rerun(gpu0, "NVIDIA_VISIBLE_DEVICES=1"), "nvidia-uvm nvidia-uvm-tools nvidia3 nvidiactl")
	equal(t, "no GPU", rerun("NVIDIA_VISIBLE_DEVICES=1", "A=1"), "")
	if config := h.ReadFile(file); strings.Contains(config, "195") || strings.Contains(config, "gpuhook") {
		t.Errorf("stale edits in %s", config)
	}
}

func TestShimNeverRunsItself(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	h.Sh("mkdir /opt/a /opt/b; ln -s " + shim + " /opt/a/runc; cp " + shim + " /opt/b/runc")
	r := h.Run(simhost.Cmd{Args: []string{"/opt/a/runc", "--version"}, Env: []string{"PATH=/opt/a:/opt/b:/usr/bin"}})
	contains(t, r.Stdout, "runc version 1.")
	h.WriteConfig(`runtime.programs = ["/opt/a/runc", "/opt/b/runc"]`)
	if r = h.Run(simhost.Cmd{Args: []string{shim, "--version"}}); r.ExitCode != 1 {
		t.Error(r)
	}
	contains(t, r.Stderr, "other than as this shim", "[runtime] programs")
}

func TestBrokenSettingsBlockOnlyGPURequests(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	running := h.NewBundle(env(gpu0))
	running.Start(viaShim, "sleep", "600")
	h.WriteConfig("[request]\nenvironments = \"never\"\n")
	for _, via := range twoDoors {
		refused(t, h.NewBundle(env(gpu0, "GPUHOOK_OPTIONAL=1")), via, "/etc/gpuhook/config.toml", "line 2", "request.environment")
		contains(t, warned(t, h.NewBundle(env("GPUHOOK_NVTX=on")), via, "settings"), "line 2")
	}
	for _, args := range [][]string{{"state", running.ID}, {"kill", running.ID, "KILL"}, {"delete", "--force", running.ID}} {
		if r := running.Call(viaShim, args...); r.ExitCode != 0 || r.Stderr != "" {
			t.Error(r)
		}
	}
}

func TestShimRefusesToCheckpointOurMounts(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	for variable, ours := range map[string]bool{gpu0: true, "A=1": false} {
		b := h.NewBundle(env(variable))
		b.Start(viaShim, "sleep", "600")
		// With no CRIU installed, runc itself fails for the other container.
		r := b.Call(viaShim, "checkpoint", "--image-path", "/tmp/"+b.ID, b.ID)
		if r.ExitCode == 0 || strings.Contains(r.RuntimeLog, "gpuhook: checkpoint is not supported") != ours {
			t.Error(r)
		}
		contains(t, b.Call(viaShim, "state", b.ID).Stdout, `"running"`)
	}
}
