package cgroup

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/gpuhook/gpuhook/tests/assets"
	"github.com/gpuhook/gpuhook/tests/simgpu"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

var bothVersions = []simhost.Cgroups{simhost.V1, simhost.V2}

// systemdRules leaves out the range, since runc 1.1 refuses or drops one whose
// major has no driver.
var systemdRules = ownRules[:3:3]

func TestGPUSurvivesSystemd(t *testing.T) {
	simtest.Each(t, bothVersions, func(t *testing.T, cgroups simhost.Cgroups) {
		h := bootSystemd(t, cgroups)
		want := map[scoped]survey{}
		for _, s := range setups(simhost.Prestart, simhost.CreateContainer, simhost.Shim) {
			if s.cgroups != cgroups {
				continue
			}
			before := h.start(gpuBundle(h.Host, systemdRules...), plain(s.via)).survey()
			before.expect(t, s.String()+" without gpuhook", survey{gpu0: closed, gpu1: closed, ownRW: open})
			b := gpuBundle(h.Host, systemdRules...)
			addCgroupNamespace(b)
			want[h.start(b, s.via)] = before.withGrant()
		}
		check := func(when string) {
			for c, want := range want {
				c.survey().expect(t, fmt.Sprint(c.via, " ", when), want)
			}
		}
		check("at first")
		// runc 1.1 keeps devices with no /dev/char link from systemd. The shim makes
		// links for the GPU, so nothing has cause to tell systemd of the others.
		for c, want := range want {
			if c.via == (simhost.Via{Door: simhost.Shim, Runtime: simhost.Runc}) {
				delete(want, ownRW)
				delete(want, ownRead)
			}
		}
		h.reload()
		check("after a reload")
		h.WriteFile("/limits.json", "{}", 0o644)
		for c := range want {
			h.run("systemctl", "set-property", "--runtime", c.unit(), "CPUAccounting=yes")
			c.call("update", "--resources", "/limits.json", c.ID)
		}
		h.reload()
		check("after an update")
	})
}

// On v1 systemd denies every device, mknod too, while it rewrites the rules, and
// a createContainer hook is bound by them. Many nodes, each made slowly, make it
// likely that the two would meet.
func TestNodesAreMadeBeforeSystemdRewritesTheRules(t *testing.T) {
	t.Parallel()
	machine := simtest.DefaultMachine(t)
	machine.GPUs = simgpu.WithGPUs(190).GPUs
	h := bootSystemdOn(t, simhost.Options{Cgroups: simhost.V1, Machine: &machine, Layers: []*assets.Asset{assets.Strace}})
	// A hook that has to ask NVML leaves the cgroup, so the memo is filled first.
	h.start(gpuBundle(h.Host), simhost.Via{Door: simhost.Prestart})
	for range 3 {
		b := h.NewBundle(simhost.BundleOptions{Env: []string{"NVIDIA_VISIBLE_DEVICES=all"}})
		b.Spec.Linux.Resources.Devices = systemdRules
		b.Spec.Hooks = &specs.Hooks{CreateContainer: []specs.Hook{{Path: "/usr/bin/strace", Env: []string{"LC_ALL=C"}, Args: []string{
			"strace", "-f", "-o", "/dev/null", "--seccomp-bpf", "-e", "trace=mknodat", "-e", "inject=mknodat:delay_enter=100",
			simhost.BinDir + "/gpuhook-prestart", "createContainer",
		}}}}
		c := h.start(b, simhost.Via{})
		c.survey().expect(t, "with every GPU", survey{gpu0: open, gpu1: open})
	}
}

// As from CDI, which makes no links: runc 1.1 then keeps the rules from systemd.
func TestGPUInTheSpecSurvivesSystemd(t *testing.T) {
	simtest.Each(t, bothVersions, func(t *testing.T, cgroups simhost.Cgroups) {
		h := bootSystemd(t, cgroups)
		c := h.start(gpuBundle(h.Host, slices.Concat(systemdRules, gpuRules)...), simhost.Via{Door: simhost.CreateRuntime})
		h.reload()
		c.survey().expect(t, "after a reload", survey{gpu1: closed, ownRW: open, ownRead: "r--"}.withGrant())
	})
}

// These controls show that a reload does take devices away.
func TestReloadClosesWhatSystemdWasNotTold(t *testing.T) {
	simtest.Each(t, bothVersions, func(t *testing.T, cgroups simhost.Cgroups) {
		h := bootSystemd(t, cgroups)
		controls := map[string]scoped{
			"a rule in the spec": h.start(gpuBundle(h.Host, slices.Concat(systemdRules, gpuRules)...), simhost.Via{}),
		}
		if cgroups == simhost.V1 {
			c := h.start(gpuBundle(h.Host, systemdRules...), simhost.Via{})
			h.Sh("echo c 195:2 rw >/sys/fs/cgroup/devices/system.slice/" + c.unit() + "/devices.allow")
			controls["a write to the cgroup"] = c
		}
		for name, c := range controls {
			c.survey().expect(t, name, survey{gpu0: open})
		}
		h.reload()
		for name, c := range controls {
			c.survey().expect(t, name+", after a reload", survey{gpu0: closed})
		}
	})
}

func TestPrivilegedStaysOpenUnderSystemd(t *testing.T) {
	simtest.Each(t, bothVersions, func(t *testing.T, cgroups simhost.Cgroups) {
		h := bootSystemd(t, cgroups)
		var all []scoped
		for _, via := range simtest.Doors() {
			all = append(all, h.start(gpuBundle(h.Host, allowAll), via))
		}
		// These rules add up to the same, but make the hook ask systemd.
		b := gpuBundle(h.Host, allowAll, rule(false, 195, 2, "rwm"), rule(true, 195, 2, "rwm"))
		all = append(all, h.start(b, simhost.Via{Door: simhost.Prestart}))
		h.reload()
		for _, c := range all {
			c.survey().expect(t, c.via.String(), survey{gpu1: open, stranger: open}.withGrant())
		}
	})
}

// hiding returns a hook entry that runs gpuhook where the sockets cannot be seen.
func hiding(sockets ...string) *specs.Hooks {
	script := ""
	for _, socket := range sockets {
		script += "mount --bind /dev/null " + socket + "; "
	}
	return &specs.Hooks{CreateRuntime: []specs.Hook{{
		Path: "/usr/bin/unshare",
		Args: []string{"unshare", "--mount", "sh", "-ec", script + "exec gpuhook-prestart createRuntime 2>/hook.log"},
	}}}
}

func TestSystemdOutOfReach(t *testing.T) {
	simtest.Each(t, bothVersions, func(t *testing.T, cgroups simhost.Cgroups) {
		const bus, private = "/run/dbus/system_bus_socket", "/run/systemd/private"
		const warning = "daemon-reload will take the GPUs"
		h := bootSystemd(t, cgroups)
		want := survey{gpu1: closed, ownRW: open}.withGrant()

		b := gpuBundle(h.Host, systemdRules...)
		b.Spec.Hooks = hiding(bus)
		c := h.start(b, simhost.Via{})
		h.reload()
		c.survey().expect(t, "with no system bus, after a reload", want)
		if log := h.ReadFile("/hook.log"); strings.Contains(log, warning) {
			t.Errorf("with no system bus, the hook warns: %s", log)
		}

		b = gpuBundle(h.Host, systemdRules...)
		b.Spec.Hooks = hiding(bus, private)
		h.start(b, simhost.Via{Runtime: simhost.RuncCurrent}).survey().expect(t, "with no socket", want)
		if log := h.ReadFile("/hook.log"); !strings.Contains(log, warning) {
			t.Errorf("with no socket, want a warning, got %q", log)
		}
	})
}

func TestSystemdThatDoesNotAnswer(t *testing.T) {
	t.Parallel()
	h := bootSystemd(t, simhost.V2)
	b := gpuBundle(h.Host, systemdRules...)
	bus := strings.TrimSpace(h.run("systemctl", "show", "--value", "--property=MainPID", "dbus.service"))
	b.Spec.Hooks = &specs.Hooks{CreateRuntime: []specs.Hook{{
		Path: "/bin/sh",
		Args: []string{"sh", "-ec", `kill -STOP $0; trap "kill -CONT $0" EXIT; gpuhook-prestart createRuntime 2>/hook.log`, bus},
	}}}
	h.start(b, simhost.Via{}).survey().expect(t, "with gpuhook", survey{gpu1: closed}.withGrant())
	if log := h.ReadFile("/hook.log"); !strings.Contains(log, "no answer in") {
		t.Errorf("want a warning, got %q", log)
	}
}

func TestDockerGPUsSurvivesReload(t *testing.T) {
	simtest.Each(t, bothVersions, func(t *testing.T, cgroups simhost.Cgroups) {
		h := bootSystemd(t, cgroups, assets.DockerCurrent, assets.DockerClient, assets.Containerd)
		h.Sh("ln -s gpuhook-prestart " + simhost.BinDir + "/nvidia-container-runtime-hook")
		h.Start(h.command("dockerd", "--data-root=/docker", "--storage-driver=vfs", "--bridge=none", "--iptables=false",
			"--ip-forward=false", "--log-level=error", "--exec-opt=native.cgroupdriver=systemd"))
		h.await("dockerd", h.command("docker", "version"))
		h.run("sh", "-ec", `tar -C "$0" -c . | docker import - image`, simtest.AssetDir(t, assets.GlibcImage))
		h.run("docker", "run", "--detach", "--name=job", "--pull=never", "--network=none", "--gpus=device=0",
			"--device-cgroup-rule=c 126:7 rwm", "image", "sleep", "inf")
		if got := h.run("sh", "-c", "systemctl is-active docker-$(docker inspect -f '{{.Id}}' job).scope"); got != "active\n" {
			t.Fatalf("the container's scope is %s", got)
		}
		look := func() survey { return parseSurvey(t, h.run("docker", "exec", "job", "sh", "-ec", surveyScript)) }
		before := look()
		before.expect(t, "at first", survey{gpu1: closed, stranger: closed, ownRW: open}.withGrant())
		h.reload()
		look().expect(t, "after a reload", before)
	})
}
