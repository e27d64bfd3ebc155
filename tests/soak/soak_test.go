// Package soak starts many containers at once. "make soak" runs the long form.
package soak

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gpuhook/gpuhook/tests/simgpu"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

var starts = flag.Int("starts", 96, "containers to start")

const atOnce, gpus = 32, 8

// probe prints the minors that have a node, then those that the cgroup allows.
var probe = fmt.Sprintf(`for m in $(seq 0 %d); do
	[ -c /dev/nvidia$m ] && nodes="$nodes $m"
	mknod /dev/try$m c 195 $m; { true </dev/try$m; } 2>/dev/said; read -r said </dev/said
	case $said in *'not permitted'*) ;; *'No such device'*) open="$open $m";; esac
done 2>/dev/null; echo "[${nodes# }] [${open# }]"; [ ! -s /usr/local/nvidia/lib64/libcuda.so.1 ] || echo driver`, gpus-1)

// hostState must end as it began.
const hostState = `cut -d' ' -f4- /proc/self/mountinfo | sort; find /sys/fs/cgroup -type d | sort; find /dev -xdev | sort
	find /run/gpuhook /run/runc /run/crun /tmp /var/cache/gpuhook -mindepth 1 2>/dev/null | sort
	for p in /proc/[0-9]*; do read -r name <$p/comm && echo $name; done`

// A request is a container's environment, and what probe must print. With no want, it must be refused.
type request struct {
	env  []string
	via  simhost.Via
	want string
}

func randomRequest(random *rand.Rand, m simgpu.Machine) request {
	doors := simtest.Doors()
	r := request{via: doors[random.IntN(len(doors))]}
	var ids []string
	var minors []int
	switch random.IntN(10) {
	case 0:
		r.want = "[] []\n"
		return r
	case 1:
		r.env = []string{"NVIDIA_VISIBLE_DEVICES=0,99"}
		return r
	case 2:
		ids = []string{"none"}
	case 3:
		ids = []string{"all"}
		for _, gpu := range m.GPUs {
			minors = append(minors, gpu.Minor)
		}
	default:
		for _, i := range random.Perm(gpus)[:1+random.IntN(3)] {
			ids = append(ids, []string{fmt.Sprint(i), m.GPUs[i].UUID, m.GPUs[i].PCIAddress}[random.IntN(3)])
			minors = append(minors, m.GPUs[i].Minor)
		}
	}
	slices.Sort(minors)
	r.env = []string{"NVIDIA_VISIBLE_DEVICES=" + strings.Join(ids, ","), "NVIDIA_DRIVER_CAPABILITIES=" + []string{"compute", "compute,video", "all"}[random.IntN(3)]}
	r.want = fmt.Sprintln(minors, minors) + "driver\n"
	return r
}

func (r request) run(b *simhost.Bundle, base []string) error {
	b.Spec.Process.Env = slices.Concat(base, r.env)
	result, err := b.Run(r.via, "sh", "-c", probe)
	refused := result.ExitCode != 0 && strings.Contains(result.Stderr+result.HookStderr, `unknown device`)
	if err == nil && (result.Stdout != r.want || refused != (r.want == "")) {
		err = fmt.Errorf("%s %q: want %q, got %s", r.via, r.env, r.want, result)
	}
	return err
}

func TestManyStartsAtOnce(t *testing.T) {
	m := simtest.DefaultMachine(t)
	m.GPUs = simgpu.WithGPUs(gpus).GPUs
	h := simtest.New(t, simhost.Options{Machine: &m})
	bundles := make([]*simhost.Bundle, atOnce)
	for i := range bundles {
		bundles[i] = h.NewBundle(simhost.BundleOptions{ReadOnlyRoot: i%4 == 0}).Bundle
	}
	// The first starts make the state files and the /dev/char links.
	for _, via := range simtest.Doors() {
		h.NewBundle(simhost.BundleOptions{Env: []string{"NVIDIA_VISIBLE_DEVICES=all", "NVIDIA_DRIVER_CAPABILITIES=all"}}).Sh(via, "true")
	}
	before := h.Sh(hostState)
	h.Sh("rm -r /run/gpuhook") // So the first containers all find nothing remembered.

	requests := make(chan request)
	took := make([][]time.Duration, atOnce)
	var wait sync.WaitGroup
	began := time.Now()
	for i, b := range bundles {
		base := b.Spec.Process.Env
		wait.Go(func() {
			for r := range requests {
				start := time.Now()
				if err := r.run(b, base); err != nil {
					t.Error(err)
				}
				took[i] = append(took[i], time.Since(start))
			}
		})
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range *starts {
		requests <- randomRequest(random, m)
	}
	close(requests)
	wait.Wait()
	all := slices.Sorted(slices.Values(slices.Concat(took...)))
	t.Logf("%d starts, %d at a time, in %.1f s; median %d ms, slowest %d ms",
		len(all), atOnce, time.Since(began).Seconds(), all[len(all)/2].Milliseconds(), all[len(all)-1].Milliseconds())

	// A zombie takes a moment to be reaped.
	after := h.Sh(hostState)
	for try := 0; after != before && try < 50; try++ {
		time.Sleep(100 * time.Millisecond)
		after = h.Sh(hostState)
	}
	if after != before {
		t.Errorf("the host has\n%s\nbut began with\n%s", after, before)
	}
}
