// Package engines runs GPU containers under real Docker, containerd and Podman,
// each registered by "gpuhook configure".
package engines

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gpuhook/gpuhook/tests/assets"
	"github.com/gpuhook/gpuhook/tests/daemons"
	"github.com/gpuhook/gpuhook/tests/simgpu"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

const (
	plain = daemons.Plain
	// cuda asks for every GPU, as NVIDIA's images do.
	cuda = "localhost/cuda:1"
	shim = simhost.BinDir + "/gpuhook-runtime"
	// nodesDir holds every GPU's node. A container gets it as a volume, to show
	// what its device cgroup denies.
	nodesDir = "/dev/every-gpu"
)

var cudaImage = daemons.Image{Name: cuda, Env: []string{"NVIDIA_VISIBLE_DEVICES=all"}}

// A release is one version of an engine, on one version of cgroups.
type release struct {
	name    string
	layers  []*assets.Asset
	cgroups simhost.Cgroups
}

func (r release) String() string { return r.name }

type host struct {
	*simtest.Host
	t       *testing.T
	machine simgpu.Machine
	// uid runs the engine's commands. Any but root's containers have no device cgroup.
	uid int
	// run returns the engine's command that starts a container.
	run func(flags []string, image string, command ...string) []string
}

// newHost starts a host with three GPUs and the compat package's names.
func newHost(t *testing.T, r release) *host {
	t.Helper()
	h := &host{Host: simtest.New(t, simhost.Options{Layers: r.layers, Cgroups: r.cgroups}), t: t, machine: simtest.DefaultMachine(t)}
	h.Sh(fmt.Sprintf(`mkdir %s; cp -a /dev/nvidia[0-9] %[1]s; cd %s
		ln -sf gpuhook-prestart nvidia-container-runtime-hook; ln -sf gpuhook nvidia-container-cli`, nodesDir, simhost.BinDir))
	return h
}

// step runs a subtest. The steps of a host run in order, and share its daemon.
func (h *host) step(name string, fn func(h *host)) {
	h.t.Run(name, func(t *testing.T) {
		sub := *h
		sub.Host, sub.t = h.With(t), t
		fn(&sub)
	})
}

func (h *host) try(args ...string) simhost.Result {
	h.t.Helper()
	return h.Run(simhost.Cmd{UID: h.uid, Args: args})
}

// must runs a command that must succeed, and returns its output.
func (h *host) must(args ...string) string {
	h.t.Helper()
	r := h.try(args...)
	simtest.Check(h.t, r.Err())
	return r.Stdout
}

// A grant is what a container should have got. The zero value is nothing at all.
type grant struct {
	driver, nvidiaSMI bool
	gpus              []int
	// keptHeaders is set for an image that was committed from a GPU container.
	keptHeaders bool
}

func gpus(indexes ...int) grant { return grant{driver: true, nvidiaSMI: true, gpus: indexes} }

var (
	nothing = grant{}
	all     = gpus(0, 1, 2)
)

// survey is a script that reports each GPU's node and cgroup rule, the libraries
// that the loader maps, and our mounts, where a second preparation would show.
func (h *host) survey() string {
	script := ""
	for i, gpu := range h.machine.GPUs {
		node := fmt.Sprint("/nvidia", gpu.Minor)
		script += fmt.Sprintf("echo GPU %d: node $(%s), cgroup $(%s)\n", i, simhost.OpenScript("/dev"+node), simhost.OpenScript("/every-gpu"+node))
	}
	return script + `echo control: $(` + simhost.OpenScript("/dev/nvidiactl") + `) $(` + simhost.OpenScript("/dev/nvidia-uvm") + `)
		echo loaded: $(LD_PRELOAD='libcuda.so.1 libnvidia-ml.so.1' /bin/cat /proc/self/maps 2>/dev/null | grep -oE 'lib(cuda|nvidia-ml)[^/]*$' | sort -u)
		echo programs: $(test -x /usr/bin/nvidia-smi && echo nvidia-smi)
		echo mounts: $(cut -d' ' -f5 /proc/self/mountinfo | grep -E '/(nvidia|[.]?gpuhook)$' | grep -v ^/proc | sort)
		echo headers: $(test -s /usr/local/include/nvtx3/nvToolsExt.h && echo NVTX)`
}

// expect compares the output of survey with a grant.
func (h *host) expect(got string, g grant) {
	h.t.Helper()
	want := ""
	for i := range h.machine.GPUs {
		node, cgroup := "missing", "denied"
		if slices.Contains(g.gpus, i) {
			node, cgroup = "allowed", "allowed"
		} else if h.uid != 0 {
			cgroup = "allowed"
		}
		want += fmt.Sprintf("GPU %d: node %s, cgroup %s\n", i, node, cgroup)
	}
	programs := "programs:\n"
	if g.nvidiaSMI {
		programs = "programs: nvidia-smi\n"
	}
	if g.driver {
		want += fmt.Sprintf("control: allowed allowed\nloaded: libcuda.so.%s libnvidia-ml.so.%[1]s\n", h.machine.DriverVersion) +
			programs + "mounts: /.gpuhook /dev/gpuhook\n"
	} else {
		want += "control: missing missing\nloaded:\n" + programs + "mounts:\n"
	}
	if g.driver || g.keptHeaders {
		want += "headers: NVTX\n"
	} else {
		want += "headers:\n"
	}
	if got != want {
		h.t.Errorf("the container has\n%swant\n%s", got, want)
	}
}

// A start is a container's flags and image, and what it should get.
type start struct {
	flags, image string
	want         grant
}

func (h *host) expectStarts(starts ...start) {
	for _, s := range starts {
		h.step(strings.ReplaceAll(s.flags+" "+strings.TrimPrefix(s.image, "localhost"), "/", "_"), func(h *host) {
			h.expect(h.must(h.run(strings.Fields(s.flags), s.image, "sh", "-ec", h.survey())...), s.want)
		})
	}
}

// expectRefusal checks that the flags, which ask for GPU 7, stop the start, and that the user reads why.
func (h *host) expectRefusal(flags string) {
	h.step("refusal of "+strings.ReplaceAll(flags, "/", "_"), func(h *host) { h.expectReason(h.refused(flags).Stderr) })
}

func (h *host) refused(flags string) simhost.Result {
	h.t.Helper()
	r := h.try(h.run(strings.Fields(flags), plain, "echo", "started")...)
	if r.ExitCode == 0 || strings.Contains(r.Stdout, "started") {
		h.t.Fatalf("not refused: %s", r)
	}
	return r
}

// expectReason checks that text has our refusal of an unknown GPU, which lists those that exist.
func (h *host) expectReason(text string) {
	h.t.Helper()
	words := []string{"gpuhook"}
	for _, gpu := range h.machine.GPUs {
		words = append(words, gpu.UUID)
	}
	for _, word := range words {
		if !strings.Contains(text, word) {
			h.t.Errorf("the refusal lacks %q: %s", word, text)
		}
	}
}

// likeDocker returns a run function for docker or podman.
func likeDocker(command ...string) func([]string, string, ...string) []string {
	return func(flags []string, image string, args ...string) []string {
		if !slices.Contains(flags, "--detach") {
			flags = append(flags, "--rm")
		}
		return slices.Concat(command, []string{"run", "--pull=never", "--network=none", "--volume=" + nodesDir + ":/every-gpu"},
			flags, []string{image}, args)
	}
}

func (h *host) generateCDI() { h.Sh("gpuhook cdi generate --output /etc/cdi/gpuhook.json") }

// upgradeDriver leaves no file of the old libcuda and NVML, and loads the new module.
func (h *host) upgradeDriver() {
	const version = "550.54.15"
	h.Sh(fmt.Sprintf(`cd %s; for l in libcuda libnvidia-ml; do mv $l.so.%s $l.so.%s; ln -sf $l.so.%[3]s $l.so.1; done; ldconfig -X`,
		simhost.DriverDir, h.machine.DriverVersion, version))
	h.machine.DriverVersion = version
	h.SetMachine(h.machine)
}
