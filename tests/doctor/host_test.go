package doctor

import (
	"strings"
	"testing"
	"time"

	"github.com/gpuhook/gpuhook/tests/simgpu"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

func TestHealthyHostStaysQuiet(t *testing.T) {
	t.Parallel()
	simtest.Each(t, []simhost.Cgroups{simhost.V1, simhost.V2}, func(t *testing.T, cgroups simhost.Cgroups) {
		m := healthyMachine(t)
		m.GPUs[1] = m.GPUs[1].WithMIG(2)
		h := newHost(t, simhost.Options{Cgroups: cgroups, Machine: &m})
		const state = "find /run /dev /tmp /etc/gpuhook -printf '%p %C@\\n' 2>&1 || true"
		before := h.Sh(state)
		for _, uid := range []int{0, simhost.UserID} {
			examine(t, h, simhost.Cmd{UID: uid}).has("").says("are both "+m.DriverVersion, "NVML reports driver "+m.DriverVersion,
				m.GPUs[2].UUID, "with 2 MIG devices", "persistence mode is on", "cgroup "+cgroups.String(), "/usr/local/cuda/include/nvtx3", "6 device nodes")
		}
		text := h.Sh("gpuhook doctor")
		if simtest.CheckPage(t, text); !strings.HasPrefix(text, "No problem found\n") {
			t.Error(text)
		}
		if after := h.Sh(state); after != before {
			t.Errorf("before:\n%s\nafter:\n%s", before, after)
		}
	})
}

func TestDriverFaults(t *testing.T) {
	t.Parallel()
	h := newHost(t, simhost.Options{})
	fault := func(f simgpu.Fault) func(*simgpu.Machine) { return func(m *simgpu.Machine) { m.GPUs[1].Fault = f } }
	for name, c := range map[string]struct {
		change     func(*simgpu.Machine)
		want, says string
	}{
		"no module":        {func(m *simgpu.Machine) { m.ModuleUnloaded = true }, "error:driver unseen:gpu", "is not loaded $ sudo modprobe nvidia\n"},
		"another module":   {func(m *simgpu.Machine) { m.DriverVersion = "525.60.13" }, "error:driver unseen:gpu", "of 525.60.13 $ sudo reboot"},
		"NVML's mismatch":  {func(m *simgpu.Machine) { m.InitError = simgpu.VersionMismatch }, "error:nvml unseen:gpu", "$ sudo reboot"},
		"NVML crashes":     {func(m *simgpu.Machine) { m.InitCrash = true }, "error:nvml unseen:gpu", "NVML crashed"},
		"no GPU":           {func(m *simgpu.Machine) { m.GPUs = nil }, "error:gpu", "finds no GPU"},
		"a lost GPU":       {fault(simgpu.Fault{Code: simgpu.GPULost}), "error:gpu", "ok gpu: GPU 2 "},
		"a GPU to reset":   {fault(simgpu.Fault{Code: simgpu.ResetRequired}), "error:gpu", "$ sudo nvidia-smi --gpu-reset --id=0000:3c:00.0"},
		"MIG, no instance": {func(m *simgpu.Machine) { m.GPUs[0].MIGEnabled = true }, "warning:gpu", "has no instance"},
		"no persistence":   {func(m *simgpu.Machine) { m.GPUs[2].Persistence = false }, "warning:persistence", "off on GPU 2, so the first use after a pause waits seconds for the driver; nvidia-persistenced can set it at each boot $ sudo nvidia-smi --persistence-mode=1\n"},
		"no nvidia-uvm":    {func(m *simgpu.Machine) { m.UVMUnloaded = true }, "warning:nodes unseen:dev-char", "$ sudo modprobe nvidia-uvm"},
	} {
		t.Run(name, func(t *testing.T) {
			m := healthyMachine(t)
			c.change(&m)
			h.With(t).SetMachine(m)
			asRoot(t, h).has(c.want).says(c.says)
			simtest.CheckPage(t, h.Run(simhost.Cmd{Args: []string{"gpuhook", "doctor"}}).Stdout)
		})
	}
}

func TestNVIDIAsOwnNVML(t *testing.T) {
	t.Parallel()
	// The simulated /proc shows a module, but none answers the real library.
	asRoot(t, newHost(t, simhost.Options{Driver: simhost.RealNVML})).has("error:nvml unseen:gpu").says("ok driver")
}

func TestHostWithNothing(t *testing.T) {
	t.Parallel()
	h := newHost(t, simhost.Options{Driver: simhost.NoDriver, NoNVTX: true})
	h.Sh("umount -l /sys/fs/cgroup; rm -f " + simhost.BinDir + "/gpuhook-runtime")
	asRoot(t, h).has("error:driver error:programs warning:cgroup warning:nvtx unseen:gpu").
		says("no libnvidia-ml library", "lacks gpuhook-runtime", "$ sudo apt-get install gpuhook-nvtx")
	h.CheckColour("gpuhook doctor")
}

func TestAnswersThoughSomethingHangs(t *testing.T) {
	t.Parallel()
	t.Run("NVML", func(t *testing.T) {
		t.Parallel()
		m := healthyMachine(t)
		m.InitDelay = time.Hour
		// The command's own limit is far below NVML's 60 s.
		examine(t, newHost(t, simhost.Options{Machine: &m}), simhost.Cmd{Args: []string{"--timeout", "5s"}, Timeout: 30 * time.Second}).
			has("error:nvml unseen:gpu").says("NVML did not answer within 2.5s", "ok nodes")
	})
	t.Run("the module", func(t *testing.T) {
		t.Parallel()
		h := newHost(t, simhost.Options{})
		h.Sh("mkfifo /tmp/stuck; mount --bind /tmp/stuck /proc/driver/nvidia/version")
		examine(t, h, simhost.Cmd{Args: []string{"--timeout", "3s"}, Timeout: 30 * time.Second}).has("error:driver").says("did not end within 3s", "ok cgroup")
	})
}

// Each fault is mended, by doctor's own command unless the case has another, and the host is then quiet again.
func TestHostFaultsAndTheirFixes(t *testing.T) {
	t.Parallel()
	h := newHost(t, simhost.Options{})
	const ours, theirs = "/etc/gpuhook/config.toml", "/etc/nvidia-container-runtime/config.toml"
	const foreignSpec = `echo '{"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "devices": [{"name": "0", "containerEdits": {"deviceNodes": [{"path": "/dev/nvidia2"}]}}]`
	h.Sh("mkdir -p /etc/gpuhook /etc/nvidia-container-runtime /etc/cdi /var/run/cdi")
	libcuda := simhost.DriverDir + "/libcuda.so." + healthyMachine(t).DriverVersion
	for _, c := range []struct{ name, fault, want, says, mend, tidy string }{
		{name: "a missing node", fault: "rm /dev/nvidia3", want: "warning:nodes unseen:dev-char", says: "/dev/nvidia3"},
		{name: "a stale node", fault: "rm /dev/nvidia-uvm; mknod -m 666 /dev/nvidia-uvm c 99 0", want: "warning:nodes unseen:dev-char", says: "stale"},
		{
			name: "a node that no start makes", fault: "rm /dev/nvidia3; echo driver.load-modules = false >" + ours,
			want: "error:nodes unseen:dev-char", says: "load-modules is off", tidy: "rm " + ours,
		},
		{name: "a closed node", fault: "chmod 660 /dev/nvidia0 /dev/nvidiactl", want: "warning:nodes", says: "/dev/nvidiactl has mode 0660"},
		{name: "no links for systemd", fault: "mkdir -p /run/systemd/system", want: "warning:dev-char", says: "6 nodes"},
		{name: "a wrong link", fault: "ln -sfn ../null /dev/char/195:2", want: "warning:dev-char", says: "1 node,", tidy: "rm -r /run/systemd"},
		{name: "a missing library", fault: "mv " + libcuda + " /tmp/lib", want: "warning:driver", says: "libcuda", mend: "mv /tmp/lib " + libcuda},

		{name: "a misspelt key", fault: "printf '[nvml]\\ntimeuot = 1' >" + ours, want: "error:settings", says: "$ sudoedit " + ours, mend: "rm " + ours},
		{name: "a dangling link", fault: "ln -s /mnt/gone " + ours, want: "error:settings", says: "remove the link $ namei -l " + ours, mend: "rm " + ours},
		{name: "the toolkit's dangling link", fault: "ln -s /mnt/gone " + theirs, want: "error:settings", says: "$ namei -l " + theirs, mend: "rm " + theirs},
		{
			name: "ignored requests", fault: "echo 'request.environment = \"privileged\"' >" + ours, want: "warning:settings", says: "refuse-ignored = true",
			mend: "echo request.refuse-ignored = true >>" + ours, tidy: "rm " + ours,
		},
		{
			name: "requests that the toolkit's file ignores", fault: "echo accept-nvidia-visible-devices-envvar-when-unprivileged = false >" + theirs,
			want: "warning:settings", says: "under [request] $ sudoedit " + ours, mend: "echo request.refuse-ignored = true >" + ours, tidy: "rm " + ours + " " + theirs,
		},
		{name: "no headers in the folder", fault: "echo 'nvtx.folder = \"/tmp\"' >" + ours, want: "warning:nvtx", says: "[nvtx] folder is /tmp", mend: "rm " + ours},
		{name: "the toolkit's restriction", fault: "echo 'nvidia-container-runtime.mode = \"cdi\"' >" + theirs, want: "error:settings", says: "$ sudoedit " + theirs, mend: "rm " + theirs},
		{name: "the toolkit's other key", fault: "echo 'nvidia-container-cli.user = \"a:b\"' >" + theirs, want: "warning:settings", says: "no equivalent", mend: "rm " + theirs},
		{name: "no-cgroups", fault: "echo nvidia-container-cli.no-cgroups = true >" + theirs, want: "warning:settings", says: "Unknown Error", mend: "rm " + theirs},
		{
			name: "no-cgroups, beside a file of ours", fault: ": >" + ours + "; echo nvidia-container-cli.no-cgroups = true >" + theirs,
			want: "warning:settings", says: "$ sudoedit " + theirs, mend: "rm " + ours + " " + theirs,
		},
		{
			name: "edit-cgroup, beside the toolkit's file", fault: ": >" + theirs + "; echo devices.edit-cgroup = false >" + ours,
			want: "warning:settings", says: "$ sudoedit " + ours, mend: "rm " + ours + " " + theirs,
		},
		{name: "a root with no driver", fault: "echo 'driver.root = \"/opt\"' >" + ours, want: "error:driver unseen:gpu", says: "$ sudoedit " + ours, mend: "rm " + ours},
		{
			name: "no probe", fault: "mv " + simhost.BinDir + "/gpuhook-nvml /tmp", want: "error:programs unseen:gpu", says: "lacks gpuhook-nvml",
			mend: "mv /tmp/gpuhook-nvml " + simhost.BinDir,
		},
		{
			name: "the toolkit's program", fault: "cp /bin/true /usr/bin/nvidia-ctk", want: "warning:toolkit", says: "/usr/bin/nvidia-ctk $ sudo apt-get install gpuhook-nvidia-compat",
			mend: "ln -sf " + simhost.BinDir + "/gpuhook /usr/bin/nvidia-ctk",
		},

		{name: "our stale spec", fault: "gpuhook cdi refresh; sed -i s/nvidia3/nvidia0/ /var/run/cdi/gpuhook.json", want: "error:cdi", says: "is stale"},
		{name: "a spec that hides another", fault: foreignSpec + "}' >/etc/cdi/nvidia.json", want: "warning:cdi", says: "the same devices"},
		{name: "two specs in a folder", fault: foreignSpec + "}' >'/var/run/cdi/a b.json'", want: "error:cdi", says: "the same devices"},
		{name: "a broken spec", fault: "echo 'kind: nvidia.com/gpu' >/etc/cdi/nvidia.yaml", want: "error:cdi", says: "engines cannot read"},
		{
			name: "a spec for the last driver", want: "error:cdi", says: "/usr/lib/libcuda.so.525.60.13, which does not exist",
			fault: foreignSpec + `, "containerEdits": {"mounts": [{"hostPath": "/usr/lib/libcuda.so.525.60.13", "containerPath": "/x"}]}}' >/etc/cdi/nvidia.json`,
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			h := h.With(t)
			h.Sh(c.fault)
			r := asRoot(t, h).has(c.want).says(c.says)
			simtest.CheckPage(t, h.Run(simhost.Cmd{Args: []string{"gpuhook", "doctor"}}).Stdout)
			if c.mend == "" {
				r.mend()
			}
			h.Sh(c.mend)
			asRoot(t, h).has("")
			h.Sh(c.tidy)
		})
	}
}

func TestWithoutRootItSaysWhatItCannotSee(t *testing.T) {
	t.Parallel()
	h := newHost(t, simhost.Options{})
	user := simhost.Cmd{UID: simhost.UserID}
	h.Sh("gpuhook cdi refresh")
	examine(t, h, user).has("").says("gpuhook.json fits the host")
	h.Sh("chmod 660 /dev/nvidia3")
	examine(t, h, user).has("unseen:gpu unseen:cdi")
	h.Sh("rm /var/run/cdi/gpuhook.json")
	h.WriteFile("/etc/gpuhook/config.toml", "", 0o600)
	h.WriteFile("/etc/cdi/nvidia.yaml", "", 0o600)
	examine(t, h, user).has("unseen:settings unseen:gpu unseen:cdi").says("/dev/nvidia3 has mode 0660", "ok gpu: GPU 2")
	h.Sh("chmod 660 /dev/nvidiactl; mkdir -p /dev/nvidia-caps; chmod 755 /dev/nvidia-caps")
	examine(t, h, user).has("warning:nodes unseen:settings unseen:gpu unseen:dev-char unseen:cdi").mend()
	examine(t, h, user).has("unseen:settings unseen:cdi")
	if mode := h.Sh("stat -c %a /dev/nvidia-caps"); mode != "755\n" {
		t.Errorf("the fix left /dev/nvidia-caps with mode %s", mode)
	}
}
