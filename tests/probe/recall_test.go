package probe

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/gpuhook/gpuhook/nvml"
	"github.com/gpuhook/gpuhook/nvml/memo"
	"github.com/gpuhook/gpuhook/tests/simgpu"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

// call is what the test binary, run in a host with callVariable set, passes to Recall.
type call struct {
	Dir     memo.Dir
	Library string
	Timeout time.Duration
	// Needs is the index of a GPU that must be healthy.
	Needs *int
}

const callVariable = "PROBE_TEST_CALL"

var state = memo.Dir{Path: "/run/gpuhook", TTL: time.Hour}

func TestMain(m *testing.M) {
	text, ok := os.LookupEnv(callVariable)
	if !ok {
		os.Exit(m.Run())
	}
	if err := recall(text); err != nil {
		for name, sentinel := range map[string]error{
			"ErrNoLibrary": nvml.ErrNoLibrary, "ErrNotLoaded": nvml.ErrNotLoaded, "ErrMismatch": nvml.ErrMismatch,
			"ErrPermission": nvml.ErrPermission, "ErrDeadline": nvml.ErrDeadline,
		} {
			if errors.Is(err, sentinel) {
				fmt.Print(name)
			}
		}
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func recall(text string) error {
	var c call
	if err := json.Unmarshal([]byte(text), &c); err != nil {
		return err
	}
	inv, err := nvml.Probe{Library: c.Library, Timeout: c.Timeout}.Recall(c.Dir, func(inv *nvml.Inventory) bool {
		return c.Needs == nil || inv.GPUs[*c.Needs].Error == ""
	})
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(inv)
}

// client returns the command that makes the call. It is run through a link, and
// must find gpuhook-nvml beside the link's target.
func client(t *testing.T, h *simtest.Host, c call) simhost.Cmd {
	const link, target = "/tmp/client", simhost.BinDir + "/client"
	if h.Run(command("test", "-e", link)).ExitCode != 0 {
		self, err := os.Executable()
		simtest.Check(t, errors.Join(err, h.CopyIn(self, target)))
		h.Sh("chmod 755 " + target + "; ln -s " + target + " " + link)
	}
	text, err := json.Marshal(c)
	simtest.Check(t, err)
	return simhost.Cmd{Args: []string{link}, Env: []string{callVariable + "=" + string(text)}}
}

func expectInits(t *testing.T, h *simtest.Host, want int) {
	t.Helper()
	if got := strings.Count(h.ReadFile(simgpu.InitLog), "\n"); got != want {
		t.Errorf("NVML started %d times, want %d", got, want)
	}
}

func TestWarmCallNeedsNoProgramAndNoNode(t *testing.T) {
	h, m := newHost(t, nil)
	c := client(t, h, call{Dir: state})
	expect(t, inventory(t, h.Run(c)), m, nil)
	h.Sh("rm -r /dev/nvidia* " + simhost.BinDir + "/gpuhook-nvml; echo '240 other' >>/proc/devices")
	expect(t, inventory(t, h.Run(c)), m, nil)
	expectInits(t, h, 1)
}

// After each change NVML is asked once, and that answer is remembered in turn.
func TestChangeVoidsTheMemo(t *testing.T) {
	const entry = " /run/gpuhook/inventory"
	h, m := newHost(t, nil)
	c := client(t, h, call{Dir: state})
	for i, step := range []struct {
		name, script string
		change       func()
	}{
		{name: "cold"},
		{name: "GPU removed", change: func() { m.GPUs = m.GPUs[:2] }},
		{name: "minors swapped", change: func() { m.GPUs[0].Minor, m.GPUs[1].Minor = 3, 2 }},
		{name: "MIG instances made", change: func() { m.GPUs[0] = m.GPUs[0].WithMIG(2) }},
		{name: "MIG instance destroyed", change: func() { m.GPUs[0] = m.GPUs[0].WithMIG(1) }},
		{name: "majors changed", change: func() { m.UVMUnloaded = true }},
		{name: "library replaced", script: fmt.Sprintf("f=$(realpath %s); cp $f $f.new; mv $f.new $f", library)},
		{name: "library renamed", script: fmt.Sprintf("f=$(realpath %s); rm %[1]s; mv $f %[1]s", library)},
		{name: "module upgraded", change: func() { m.DriverVersion = "550.54.15" }},
		{name: "memo corrupt", script: "sed -i s/A100/H100/" + entry},
		{name: "memo foreign", script: "chown " + simhost.User + entry},
		{name: "memo deleted", script: "rm -r /run/gpuhook"},
	} {
		t.Run(step.name, func(t *testing.T) {
			h := h.With(t)
			if h.Sh(step.script); step.change != nil {
				step.change()
				h.SetMachine(m)
			}
			for range 2 {
				expect(t, inventory(t, h.Run(c)), m, nil)
				expectInits(t, h, i+1)
			}
		})
	}
}

func TestCallsThatRememberNothing(t *testing.T) {
	for name, c := range map[string]struct {
		dir    memo.Dir
		script string
		files  string
	}{
		"expired":        {dir: memo.Dir{Path: state.Path, TTL: time.Nanosecond}, files: "inventory\ninventory.lock\n"},
		"read-only":      {dir: memo.Dir{Path: state.Path, TTL: time.Hour, ReadOnly: true}},
		"foreign folder": {dir: state, script: "chown " + simhost.User + " ."},
		"read-only disk": {dir: state, script: "mount -t tmpfs -o ro,mode=755 tmpfs $PWD"},
		"full disk": {
			dir: state, files: "fill\ninventory.lock\n",
			script: "mount -t tmpfs -o size=1,mode=755 tmpfs $PWD; echo >$PWD/fill",
		},
	} {
		t.Run(name, func(t *testing.T) {
			h, m := newHost(t, nil)
			h.Sh("mkdir /run/gpuhook; cd /run/gpuhook; " + c.script)
			for range 2 {
				expect(t, inventory(t, h.Run(client(t, h, call{Dir: c.dir, Library: library}))), m, nil)
			}
			expectInits(t, h, 2)
			if got := h.Sh("ls -A /run/gpuhook"); got != c.files {
				t.Errorf("the folder holds %q, want %q", got, c.files)
			}
		})
	}
}

// atOnce runs n copies of c, and holds the memo's lock until all of them wait for it.
func atOnce(t *testing.T, h *simtest.Host, n int, c simhost.Cmd) (results []simhost.Result) {
	h.WriteFile("/tmp/start", fmt.Sprintf(`for i in $(seq %d); do %s >/tmp/out.$i & done
		lock=:$(stat -c %%i /run/gpuhook/inventory.lock)
		until [ "$(grep -c -e "-> FLOCK .*$lock " /proc/locks)" = %[1]d ]; do sleep 0.05; done`, n, c.Args[0]), 0o644)
	// cat ends with the last of them.
	c.Args = []string{"sh", "-ec", "mkdir -p /run/gpuhook; flock -o /run/gpuhook/inventory.lock sh /tmp/start 2>&1 | cat"}
	simtest.Check(t, h.Run(c).Err())
	for i := range n {
		results = append(results, simhost.Result{Stdout: h.ReadFile(fmt.Sprint("/tmp/out.", i+1))})
	}
	return results
}

func TestColdCallersShareOneProbe(t *testing.T) {
	h, m := newHost(t, nil)
	for _, r := range atOnce(t, h, 64, client(t, h, call{Dir: state})) {
		expect(t, inventory(t, r), m, nil)
	}
	expectInits(t, h, 1)
}

func TestFailedGPUIsAskedAgainOnlyWhenNeeded(t *testing.T) {
	h, m := newHost(t, func(m *simgpu.Machine) { m.GPUs[1].Fault.Code = simgpu.GPULost })
	lost := map[int]string{1: "is lost"}
	healthy, failed := client(t, h, call{Dir: state, Needs: new(0)}), client(t, h, call{Dir: state, Needs: new(1)})
	for range 2 {
		expect(t, inventory(t, h.Run(healthy)), m, lost)
	}
	expectInits(t, h, 1)

	for _, r := range atOnce(t, h, 8, failed) {
		expect(t, inventory(t, r), m, lost)
	}
	expectInits(t, h, 2)

	m.GPUs[1].Fault = simgpu.Fault{}
	h.SetMachine(m)
	for range 2 {
		expect(t, inventory(t, h.Run(failed)), m, nil)
	}
	expectInits(t, h, 3)
}
