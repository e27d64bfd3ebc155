// Package hosts tests, end to end, how gpuhook finds the driver's files and
// nodes on each kind of host.
package hosts

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/gpuhook/gpuhook/tests/simgpu"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

const (
	multiarch = "/usr/lib/x86_64-linux-gnu"
	// newer is a driver version other than that of Debian's files.
	newer = "550.54.14"
	// reportFile holds, in a container, the warnings of its start.
	reportFile = "/dev/gpuhook/report.json"
)

var (
	hook = simhost.Via{Door: simhost.Prestart, Runtime: simhost.Runc}
	shim = simhost.Via{Door: simhost.Shim, Runtime: simhost.Crun}
	// doors is one way in of each kind, under different runtimes.
	doors = []simhost.Via{hook, shim}
)

var buildProbe = sync.OnceValues(func() (string, error) {
	dir, err := os.MkdirTemp("", "probe")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(dir)
	out := filepath.Join(dir, "probe")
	if text, err := exec.Command("gcc", "-Wall", "-Werror", "-o", out, "testdata/probe.c", "-ldl").CombinedOutput(); err != nil {
		return "", fmt.Errorf("compile the probe: %w\n%s", err, text)
	}
	program, err := os.ReadFile(out)
	return string(program), err
})

// A host has the probe and the simulated NVML in /tmp, for layouts to copy.
type host struct {
	*simtest.Host
	t       *testing.T
	version string
}

// newHost has Debian's real driver, unless the options say otherwise. change
// may alter the machine, which has DefaultMachine's GPUs.
func newHost(t *testing.T, o simhost.Options, change func(*simgpu.Machine)) *host {
	t.Helper()
	m := simtest.DefaultMachine(t)
	if change != nil {
		change(&m)
	}
	o.Machine = &m
	h := &host{simtest.New(t, o), t, m.DriverVersion}
	probe, err := buildProbe()
	simtest.Check(t, err)
	h.WriteFile("/tmp/probe", probe, 0o755)
	simtest.Check(t, h.WriteNVML("/tmp/nvml"))
	return h
}

func debianHost(t *testing.T, change func(*simgpu.Machine)) *host {
	t.Helper()
	return newHost(t, simhost.Options{}, change)
}

// emptyHost has GPUs and their module, and no driver file.
func emptyHost(t *testing.T, change func(*simgpu.Machine)) *host {
	t.Helper()
	return newHost(t, simhost.Options{Driver: simhost.NoDriver}, change)
}

// install runs a script that lays out driver files. It has V, the running
// version, T, the multiarch folder, and these commands:
//
//	put FILE PATH              copy a file
//	text PATH LINE...          write a file
//	link TARGET PATH           make a link
//	lib PATH SONAME [FLAG...]  build a stand-in library, which knows its PATH
//	core FOLDER [VERSION]      install NVML and a stand-in libcuda
func (h *host) install(script string) {
	h.t.Helper()
	h.Sh(fmt.Sprintf("V=%s T=%s\n", h.version, multiarch) + `
	put() { install -D "$1" "$2"; }
	text() { mkdir -p "${1%/*}"; file=$1; shift; printf '%s\n' "$@" >"$file"; }
	link() { mkdir -p "${2%/*}"; ln -sfn "$1" "$2"; }
	lib() {
		mkdir -p "${1%/*}"; file=$1 soname=$2; shift 2
		printf '.data\n.globl origin\norigin: .asciz "%s"\n' "$file" >/tmp/lib.s
		gcc -shared -nostdlib -Wl,-z,noexecstack,--no-as-needed,-soname,"$soname" -o "$file" /tmp/lib.s "$@"
	}
	core() { put /tmp/nvml "$1/libnvidia-ml.so.${2:-$V}"; lib "$1/libcuda.so.${2:-$V}" libcuda.so.1; }
	` + script)
}

// bundle asks for GPU 0, whose minor is 2, and has the probe on its PATH.
func (h *host) bundle(capabilities string, env ...string) *simtest.Bundle {
	h.t.Helper()
	return h.bundleWith(simhost.BundleOptions{Env: env}, capabilities)
}

func (h *host) bundleWith(o simhost.BundleOptions, capabilities string) *simtest.Bundle {
	h.t.Helper()
	o.Env = append([]string{"NVIDIA_VISIBLE_DEVICES=0", "NVIDIA_DRIVER_CAPABILITIES=" + capabilities}, o.Env...)
	b := h.NewBundle(o)
	h.WriteFile(b.Rootfs+"/bin/probe", h.ReadFile("/tmp/probe"), 0o755)
	return b
}

// expect compares words, with $V for the running version and $T for the multiarch folder.
func (h *host) expect(what, got string, want ...string) {
	h.t.Helper()
	wanted := strings.NewReplacer("$V", h.version, "$T", multiarch).Replace(strings.Join(want, " "))
	if got, wanted := strings.Join(strings.Fields(got), " "), strings.Join(strings.Fields(wanted), " "); got != wanted {
		h.t.Errorf("%s:\n got %s\nwant %s", what, got, wanted)
	}
}

// expectInside runs a script in a new container through each door.
func (h *host) expectInside(capabilities, script string, want ...string) {
	h.t.Helper()
	for _, via := range doors {
		h.expect(fmt.Sprintf("%s with %s: %s", via, capabilities, script), h.bundle(capabilities).Sh(via, script), want...)
	}
}

func (h *host) expectWords(what, text string, words ...string) {
	h.t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			h.t.Errorf("%s lacks %q:\n%s", what, word, text)
		}
	}
}

// expectRefusal checks what an engine would show its user.
func (h *host) expectRefusal(b *simtest.Bundle, via simhost.Via, words ...string) string {
	h.t.Helper()
	r := b.Run(via, "true")
	if r.ExitCode == 0 {
		h.t.Fatalf("%s: the container started\n%s", via, r)
	}
	h.expectWords(fmt.Sprint("the refusal by ", via), r.RuntimeLog, words...)
	return r.RuntimeLog
}

// listNodes prints the container's GPU nodes, each of which must open.
const listNodes = `for node in $(find /dev -type c | grep -E 'nv|dri|dxg|gdrdrv|infiniband' | sort); do
	case $( (true <$node) 2>&1 || true) in *'No such device'*) echo ${node#/dev/};; *) echo "$node is denied";; esac
done
`
