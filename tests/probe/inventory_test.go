package probe

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/gpuhook/gpuhook/nvml"
	"github.com/gpuhook/gpuhook/tests/simgpu"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

const library = simhost.DriverDir + "/libnvidia-ml.so.1"

// newHost starts a host with the default machine, as changed.
func newHost(t *testing.T, change func(*simgpu.Machine)) (*simtest.Host, simgpu.Machine) {
	t.Parallel()
	m := simtest.DefaultMachine(t)
	if change != nil {
		change(&m)
	}
	return simtest.New(t, simhost.Options{Machine: &m}), m
}

func command(args ...string) simhost.Cmd { return simhost.Cmd{Args: args} }

func inventory(t *testing.T, r simhost.Result) (inv nvml.Inventory) {
	t.Helper()
	if r.ExitCode != 0 || json.Unmarshal([]byte(r.Stdout), &inv) != nil {
		t.Fatalf("no inventory: %s", r)
	}
	return inv
}

// expect compares an inventory with the machine. failed maps indexes to a part of their error.
func expect(t *testing.T, got nvml.Inventory, m simgpu.Machine, failed map[int]string) {
	t.Helper()
	want := nvml.Inventory{DriverVersion: m.DriverVersion, CUDAVersion: m.CUDAVersion, GPUs: []nvml.GPU{}}
	for i, g := range m.GPUs {
		w := nvml.GPU{Index: i, Minor: g.Minor, UUID: g.UUID, Name: g.Name, PCIAddress: g.PCIAddress}
		if m.Platform != simgpu.PCI {
			w.Minor, w.PCIAddress = -1, ""
		}
		if w.Error = failed[i]; w.Error != "" {
			if i < len(got.GPUs) && strings.Contains(got.GPUs[i].Error, w.Error) {
				w.Error = got.GPUs[i].Error
			}
			want.GPUs = append(want.GPUs, w)
			continue
		}
		w.Brand, w.ComputeCapability, w.MemoryBytes = g.Brand, g.ComputeCapability, g.MemoryBytes
		w.Persistence, w.MIGEnabled = g.Persistence, g.MIGEnabled
		for slot, d := range g.MIG {
			if d.UUID != "" {
				w.MIG = append(w.MIG, nvml.MIGDevice{
					Index: slot, UUID: d.UUID, Name: g.Name + " MIG 1g.5gb", GPUInstance: d.GPUInstance, ComputeInstance: d.ComputeInstance,
				})
			}
		}
		want.GPUs = append(want.GPUs, w)
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestInventory(t *testing.T) {
	for name, change := range map[string]func(*simgpu.Machine){
		"default": nil,
		"no GPU":  func(m *simgpu.Machine) { m.GPUs = nil },
		"80 GPUs": func(m *simgpu.Machine) { m.GPUs = simgpu.WithGPUs(80).GPUs },
		"WSL":     func(m *simgpu.Machine) { m.Platform, m.GPUs = simgpu.WSL, m.GPUs[:2] },
		"Tegra":   func(m *simgpu.Machine) { m.Platform, m.GPUs, m.GPUs[0].MemoryBytes = simgpu.Tegra, m.GPUs[:1], 0 },
		"mixed": func(m *simgpu.Machine) {
			m.GPUs[0].Persistence, m.GPUs[0].ComputeCapability, m.GPUs[0].Brand = true, "7.5", 5
			m.GPUs[1].PCIAddress, m.GPUs[2].PCIAddress = "c3f1:00:00.4", "10000:0a:1f.0"
		},
		"MIG": func(m *simgpu.Machine) {
			m.GPUs[0] = m.GPUs[0].WithMIG(3)
			m.GPUs[0].MIG[1] = simgpu.MIGDevice{} // an empty slot ahead of a used one
			m.GPUs[2] = m.GPUs[2].WithMIG(0)
		},
	} {
		t.Run(name, func(t *testing.T) {
			h, m := newHost(t, change)
			expect(t, inventory(t, h.Run(command("gpuhook-nvml"))), m, nil)
			expectInits(t, h, 1)
		})
	}
}

func TestOneBadGPUCostsOnlyItself(t *testing.T) {
	for want, fault := range map[string]simgpu.Fault{
		`"GPU is lost" (code 15): reset it`: {Code: simgpu.GPULost},
		"(code 999): see nvidia-smi":        {Code: simgpu.Unknown},
		"NVML crashed on it":                {Crash: true},
		"did not answer within 2s":          {Hang: true},
		"NVML does not list it":             {Unlisted: true},
	} {
		t.Run(fmt.Sprintf("%+v", fault), func(t *testing.T) {
			h, m := newHost(t, func(m *simgpu.Machine) {
				m.GPUs = simgpu.WithGPUs(4).GPUs
				m.GPUs[1].Fault, m.GPUs[3].Fault.Code = fault, simgpu.ResetRequired
			})
			expect(t, inventory(t, h.Run(command("gpuhook-nvml", "--timeout=8s"))), m, map[int]string{1: want, 3: "requires reset"})
			if left := h.Sh(countProbes); left != "0\n" {
				t.Errorf("processes left: %s", left)
			}
		})
	}
}

// countProbes prints how many gpuhook-nvml processes are alive. A zombie has no exe.
const countProbes = "ls -l /proc/[0-9]*/exe 2>/dev/null | grep -c /gpuhook-nvml || true"

// A createContainer hook, for one, runs in the container's device cgroup.
func TestDeviceCgroupDoesNotRenumber(t *testing.T) {
	h, m := newHost(t, nil)
	probe := func(minors ...int64) simhost.Result {
		b := h.NewBundle(simhost.BundleOptions{})
		b.Spec.Hooks = &specs.Hooks{CreateContainer: []specs.Hook{
			{Path: "/bin/sh", Args: []string{"sh", "-c", simhost.BinDir + "/gpuhook-nvml >/tmp/out || true"}},
		}}
		for _, minor := range minors {
			b.Spec.Linux.Resources.Devices = append(b.Spec.Linux.Resources.Devices,
				specs.LinuxDeviceCgroup{Allow: true, Type: "c", Major: new(int64(simgpu.NvidiaMajor)), Minor: &minor, Access: "rw"})
		}
		b.Sh(simhost.Via{Door: simhost.Plain}, "true")
		return simhost.Result{Stdout: h.ReadFile("/tmp/out")}
	}
	expect(t, inventory(t, probe(255, 3)), m, map[int]string{
		0: "/dev/nvidia2: the device cgroup denies it", 2: "/dev/nvidia0: the device cgroup denies it",
	})
	if out := probe().Stdout; !strings.Contains(out, `"permission","message":"no permission to open /dev/nvidiactl: the device cgroup`) {
		t.Errorf("with no node allowed: %s", out)
	}
}

func TestNodeModeCostsOneGPU(t *testing.T) {
	h, m := newHost(t, nil)
	h.Sh("chgrp video /dev/nvidia3; chmod 660 /dev/nvidia3")
	r := h.Run(simhost.Cmd{Args: []string{"gpuhook-nvml"}, UID: simhost.UserID})
	expect(t, inventory(t, r), m, map[int]string{1: "/dev/nvidia3 has mode 0660, owner 0 and group video"})
}

func TestOldLibrary(t *testing.T) {
	h, m := newHost(t, nil)
	file := t.TempDir() + "/nvml"
	simtest.Check(t, simgpu.BuildNVML(file,
		"-DnvmlInitWithFlags=a", "-DnvmlDeviceGetMigMode=b", "-DnvmlDeviceGetBrand=c", "-DnvmlSystemGetCudaDriverVersion=e"))
	simtest.Check(t, h.CopyIn(file, library))
	m.CUDAVersion = ""
	for i := range m.GPUs {
		m.GPUs[i].Brand = 0
	}
	expect(t, inventory(t, h.Run(command("gpuhook-nvml"))), m, nil)
}
