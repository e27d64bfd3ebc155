package probe

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gpuhook/gpuhook/tests/simgpu"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

func TestList(t *testing.T) {
	h, m := newHost(t, func(m *simgpu.Machine) {
		m.GPUs[0] = m.GPUs[0].WithMIG(1)
		m.GPUs[1].Fault.Code = simgpu.GPULost
	})
	want := "Driver " + m.DriverVersion + `, CUDA 12.2

INDEX  MINOR  PCI ADDRESS   UUID                                      NAME
0      2      0000:3b:00.0  GPU-a1b2c300-5e1f-4c0d-9a7b-000000000000  NVIDIA A100-SXM4-40GB
0:0                         MIG-d4e5f602-7d2e-5b3c-8f6a-000000000000  NVIDIA A100-SXM4-40GB MIG 1g.5gb
1      3      0000:3c:00.0  GPU-a1b2c301-5e1f-4c0d-9a7b-000000000001  (failed)
2      0      0000:3d:00.0  GPU-a1b2c302-5e1f-4c0d-9a7b-000000000002  NVIDIA A100-SXM4-40GB

GPU 1 has failed: NVML says "GPU is lost" (code 15): reset it (nvidia-smi --gpu-reset) or reboot
`
	if got := h.Sh("gpuhook list"); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
	list := simhost.Cmd{Args: []string{"gpuhook", "list", "--json"}}
	for _, list.UID = range []int{0, simhost.UserID} {
		expect(t, inventory(t, h.Run(list)), m, map[int]string{1: "is lost"})
	}

	// No file in /proc tells of a recovery, so this shows that list asks anew.
	m.GPUs[1].Fault = simgpu.Fault{}
	h.SetMachine(m)
	expect(t, inventory(t, h.Run(list)), m, nil)
}

func TestListWithNoGPU(t *testing.T) {
	h, m := newHost(t, func(m *simgpu.Machine) { m.GPUs = nil })
	expect(t, inventory(t, h.Run(command("gpuhook", "list", "--json"))), m, nil)
	if got := h.Sh("gpuhook list"); !strings.Contains(got, "no GPU") {
		t.Error(got)
	}
}

func TestListFailures(t *testing.T) {
	t.Parallel()
	simtest.Each(t, failures(t), func(t *testing.T, f failure) {
		h := f.host(t)
		if f.early != nil {
			f.want = f.early
		}
		if f.timeout > 0 {
			h.WriteConfig(fmt.Sprintf("[nvml]\ntimeout = %q\n", f.timeout))
		}
		for _, args := range [][]string{{"gpuhook", "list"}, {"gpuhook", "list", "--json"}} {
			r := h.Run(simhost.Cmd{Args: args, UID: f.uid})
			if f.check(t, r); r.Stdout != "" {
				t.Errorf("output beside the error: %s", r)
			}
		}
	})
}
