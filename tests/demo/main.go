// Command demo runs one container without and with gpuhook and shows what changed.
package main

import (
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/gpuhook/gpuhook/tests/assets"
	"github.com/gpuhook/gpuhook/tests/simhost"
)

var request = []string{"NVIDIA_VISIBLE_DEVICES=0", "XDG_CACHE_HOME=/var/cache/job"}

// uid has no entry in the image's passwd file, as under "docker run --user".
const uid = 12345

// A check is a script that prints one line and succeeds if the container can do the thing.
type check struct{ name, script string }

var checks = []check{
	{"open the GPU's device node", `set -- /dev/nvidia[0-9]*; [ -e "$1" ] || { echo no /dev/nvidiaN; exit 1; }
		state=$(` + simhost.OpenScript(`"$1"`) + `); echo "$* $state"; [ "$state" = allowed ]`},
	{"load libcuda.so.1", `python3 -c '
import ctypes
v = ctypes.c_int()
try: ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(v))
except OSError: exit("not found")
print(f"CUDA {v.value // 1000}.{v.value % 1000 // 10}")'`},
	{"load libnvidia-ml.so.1", `python3 -c 'import ctypes; ctypes.CDLL("libnvidia-ml.so.1")' 2>/dev/null && echo loaded || { echo not found; exit 1; }`},
	{"find nvidia-smi", `command -v nvidia-smi || { echo not on PATH; exit 1; }`},
	{"link with -lcuda", `echo 'int cuInit(int); int main(void) { return cuInit(0); }' |
		gcc -xc - -lcuda -o /tmp/cuda 2>/dev/null && echo linked || { echo cannot find -lcuda; exit 1; }`},
	{"build and run with NVTX", `printf '#include <nvtx3/nvToolsExt.h>\nint main(void) { nvtxMarkA("demo"); }\n' |
		gcc -xc - -o /tmp/nvtx 2>/dev/null && /tmp/nvtx && echo ran || { echo no nvtx3/nvToolsExt.h; exit 1; }`},
	{"write PyTorch's kernel cache", `cd $XDG_CACHE_HOME/torch/kernels 2>/dev/null && touch kernel && pwd || { echo no such folder; exit 1; }`},
}

func main() {
	log.SetFlags(0)
	if err := demo(os.Stdout); err != nil {
		log.Fatal("demo: ", err)
	}
}

func demo(out io.Writer) (err error) {
	var options simhost.Options
	needs := []*assets.Asset{assets.DevImage, assets.NVTX}
	if gpus, _ := os.ReadDir("/proc/driver/nvidia/gpus"); len(gpus) > 0 {
		options.Driver = simhost.MachineDriver
		fmt.Fprintln(out, "Host: this machine's real GPU and driver.")
	} else {
		needs = append(needs, assets.Driver)
		fmt.Fprintln(out, "Host: simulated, since this machine has no NVIDIA GPU. The runtime, the image and the driver's")
		fmt.Fprintln(out, "files are real; NVML's answers and the device nodes are not, so no GPU code can run.")
	}
	if err := assets.Fetch(needs...); err != nil {
		return err
	}
	h, err := simhost.New(options)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, h.Close()) }()

	list, err := h.Sh("gpuhook list")
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "\n$ gpuhook list\n%s\nContainer: Debian 12 with gcc and Python, UID %d, %s\n\n", list, uid, strings.Join(request, " "))

	without, _, err := runChecks(h, simhost.Plain)
	if err != nil {
		return err
	}
	with, report, err := runChecks(h, simhost.Shim)
	if err != nil {
		return err
	}
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "\trunc\tgpuhook-runtime")
	for i, c := range checks {
		fmt.Fprintf(table, "%s\t%s\t%s\n", c.name, without[i], with[i])
		if !with[i].ok {
			err = errors.Join(err, fmt.Errorf("with gpuhook the container still cannot %s", c.name))
		}
	}
	err = errors.Join(err, table.Flush())
	fmt.Fprintf(out, "\nIn the container, %s:\n%s\n", reportPath, strings.TrimSpace(report))
	return err
}

const reportPath = "/dev/gpuhook/report.json"

type outcome struct {
	ok     bool
	detail string
}

func (o outcome) String() string {
	if o.ok {
		return "yes: " + o.detail
	}
	return "NO: " + o.detail
}

// runChecks starts the container through door and runs every check in it.
func runChecks(h *simhost.Host, door simhost.Door) (outcomes []outcome, report string, err error) {
	b, err := h.NewBundle(simhost.BundleOptions{Image: assets.DevImage, Env: request, UID: uid})
	if err != nil {
		return nil, "", err
	}
	via := simhost.Via{Door: door, Runtime: simhost.RuncCurrent}
	r, err := b.Start(via, "sleep", "infinity")
	if err != nil {
		return nil, "", err
	}
	if err := r.Err(); err != nil {
		return nil, "", err
	}
	for _, c := range checks {
		r, err := b.Call(via, "exec", b.ID, "sh", "-c", c.script)
		if err != nil {
			return nil, "", err
		}
		outcomes = append(outcomes, outcome{r.ExitCode == 0, strings.Join(strings.Fields(r.Stdout+r.Stderr), " ")})
	}
	r, err = b.Call(via, "exec", b.ID, "cat", reportPath)
	return outcomes, r.Stdout + r.Stderr, err
}
