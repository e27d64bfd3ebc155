package core

import (
	"strings"
	"testing"
	"time"

	"github.com/gpuhook/gpuhook/tests/simgpu"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

func TestDriverFailuresGiveOneClearMessage(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		driver simhost.Driver
		change func(*simgpu.Machine)
		want   string
		absent bool
	}{
		"no library":    {simhost.NoDriver, nil, "no NVIDIA driver", true},
		"not loaded":    {simhost.SimulatedNVML, func(m *simgpu.Machine) { m.ModuleUnloaded = true }, "not loaded", true},
		"no GPU":        {simhost.SimulatedNVML, func(m *simgpu.Machine) { m.GPUs = nil }, "finds no GPU", true},
		"mismatch":      {simhost.SimulatedNVML, func(m *simgpu.Machine) { m.DriverVersion = "550.54.15" }, "550.54.15", false},
		"no permission": {simhost.SimulatedNVML, func(m *simgpu.Machine) { m.InitError = simgpu.NoPermission }, "permission", false},
		"deadline":      {simhost.SimulatedNVML, func(m *simgpu.Machine) { m.InitDelay = time.Hour }, "[nvml] timeout", false},
		"crash":         {simhost.SimulatedNVML, func(m *simgpu.Machine) { m.InitCrash = true }, "NVML", false},
		"real NVML":     {simhost.RealNVML, nil, "Driver Not Loaded", false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			options := simhost.Options{Driver: c.driver}
			if c.change != nil {
				m := simtest.DefaultMachine(t)
				c.change(&m)
				options.Machine = &m
			}
			h := simtest.New(t, options)
			if name == "deadline" {
				h.WriteConfig("nvml.timeout = '200ms'")
			}
			for _, via := range twoDoors {
				refused(t, h.NewBundle(env(gpu0)), via, c.want)
				// An optional request forgives a driver that is absent, never one that is broken.
				optional := h.NewBundle(env(gpu0, "GPUHOOK_OPTIONAL=1", "XDG_CACHE_HOME=/root/.cache"))
				if !c.absent {
					refused(t, optional, via, c.want)
					continue
				}
				contains(t, warned(t, optional, via, "no-gpu"), c.want)
				equal(t, "nodes", optional.Sh(via, "ls -d ~/.cache/torch/kernels >/dev/null; "+listNodes), "")
			}
		})
	}
}

func TestMalformedInputGivesOneClearMessage(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	const asks = `"process": {"env": ["NVIDIA_VISIBLE_DEVICES=0"]}, "linux": {"namespaces": [{"type": "mount"}]}`
	h.WriteFile("/tmp/syntax/config.json", "{"+asks+",\n\"mounts\": }", 0o644)
	h.WriteFile("/tmp/type/config.json", `{"mounts": 7, `+asks+"}", 0o644)
	h.WriteFile("/tmp/rootless/config.json", "{"+asks+"}", 0o644)
	h.WriteFile("/tmp/gone/config.json", `{"root": {"path": "rootfs"}, `+asks+"}", 0o644)
	h.WriteFile("/tmp/good/config.json", `{"root": {"path": "."}, `+asks+"}", 0o644)
	h.Sh("mkdir /tmp/fifo; mkfifo /tmp/fifo/config.json")
	check := func(cmd simhost.Cmd, want string) {
		t.Helper()
		r := h.Run(cmd)
		if r.ExitCode == 0 || strings.Count(r.Stderr, "\n") != 1 || !strings.Contains(r.Stderr, want) {
			t.Errorf("want one line with %q, got %s", want, r)
		}
	}
	runHook := func(state, want string) {
		t.Helper()
		check(simhost.Cmd{Args: []string{"gpuhook-prestart", "createRuntime"}, Stdin: strings.NewReader(state)}, want)
	}
	for state, want := range map[string]string{
		"":                                       "read container state: empty",
		"{":                                      "read container state: line 1",
		"null":                                   `"bundle" must be an absolute path`,
		`{"pid": "1"}`:                           "pid cannot be a JSON string",
		`{"bundle": "/tmp/good"}`:                `"pid" is 0`,
		`{"bundle": "/tmp/good", "pid": 999999}`: "process 999999 does not exist",
	} {
		runHook(state, want)
	}
	for dir, want := range map[string]string{
		"/tmp/syntax":   "config.json: line 2",
		"/tmp/type":     "cannot be a JSON number",
		"/tmp/rootless": `"root.path" is missing`,
		"/tmp/gone":     "open rootfs /tmp/gone/rootfs: no such file",
	} {
		runHook(`{"pid": 2, "bundle": "`+dir+`"}`, want)
		check(simhost.Cmd{Args: []string{shim, "create", "--bundle", dir, "id"}}, want)
	}
	// The shim leaves these two to the runtime. A hook's runtime has read something else, which may ask for a GPU.
	runHook(`{"pid": 2, "bundle": "/tmp/missing"}`, "no such file")
	runHook(`{"pid": 2, "bundle": "/tmp/fifo"}`, "is a pipe")
	check(simhost.Cmd{Args: []string{"gpuhook-prestart"}}, "must be the hook's stage")
}
