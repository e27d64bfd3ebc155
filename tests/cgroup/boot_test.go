package cgroup

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gpuhook/gpuhook/tests/assets"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

// units are all that systemd gets to see, so that it starts nothing of the machine's.
var units = map[string]string{
	"test.target": "Wants=dbus.socket dbus.service",
	"dbus.socket": "[Socket]\nListenStream=/run/dbus/system_bus_socket",
	"dbus.service": "Requires=dbus.socket\nAfter=dbus.socket\n[Service]\nType=notify\nNotifyAccess=main\n" +
		"ExecStart=/usr/bin/dbus-daemon --config-file=/run/bus.conf --address=systemd: --nofork --systemd-activation",
}

const busConfig = `<busconfig><type>system</type><auth>EXTERNAL</auth><listen>systemd:</listen>
<policy context="default"><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/></policy></busconfig>`

// bootScript runs as PID 1 of a new PID namespace. systemd tunes the kernel when
// it starts, so the settings that no namespace covers are made read-only, and it
// gets no power over modules, the clock or the machine's life.
const bootScript = `mkdir /run/proc; mount -t proc proc /run/proc
	for f in driver devices; do mount --bind /proc/$f /run/proc/$f; done
	for d in fs kernel vm; do mount --bind -o ro /run/proc/sys/$d /run/proc/sys/$d; done
	mount --rbind /run/proc /proc
	exec setpriv --bounding-set -sys_module,-sys_time,-sys_boot,-sys_rawio,-audit_control,-mac_admin \
		/lib/systemd/systemd --system --unit=test.target --log-target=null`

// A systemdHost is a simulated host with systemd as PID 1 of its commands.
type systemdHost struct {
	*simtest.Host
	t *testing.T
	// enter is the prefix of a command that runs under systemd.
	enter []string
}

func bootSystemd(t *testing.T, cgroups simhost.Cgroups, layers ...*assets.Asset) *systemdHost {
	t.Helper()
	return bootSystemdOn(t, simhost.Options{Cgroups: cgroups, Layers: layers})
}

func bootSystemdOn(t *testing.T, options simhost.Options) *systemdHost {
	t.Helper()
	options.Layers = append(options.Layers, assets.Systemd)
	h := &systemdHost{t: t, Host: simtest.New(t, options)}
	for name, text := range units {
		h.WriteFile("/run/units/"+name, "[Unit]\nDefaultDependencies=no\n"+text+"\n", 0o644)
	}
	h.WriteFile("/run/bus.conf", busConfig, 0o644)
	// Bundles that are made later must show in systemd's mount namespace.
	h.Sh("mkdir -p /bundles /run/none; mount --bind /bundles /bundles; mount --make-shared /bundles")
	h.Start(simhost.Cmd{
		Args: []string{
			"sh", "-c", `echo $$ >/run/unshare.pid; exec unshare --pid --fork --mount --propagation slave sh -ec "$0"`, bootScript,
		},
		Env: []string{
			"container=test", "SYSTEMD_UNIT_PATH=/run/units:/run/systemd/transient",
			"SYSTEMD_GENERATOR_PATH=/run/none", "SYSTEMD_ENVIRONMENT_GENERATOR_PATH=/run/none",
		},
	})
	h.await("systemd's socket", simhost.Cmd{Args: []string{"test", "-S", "/run/dbus/system_bus_socket"}})
	ns := "/proc/" + strings.TrimSpace(h.ReadFile("/run/unshare.pid")) + "/ns/"
	h.enter = []string{"/usr/bin/nsenter", "--mount=" + ns + "mnt", "--pid=" + ns + "pid_for_children"}
	h.await("systemd on the bus", h.command("busctl", "status", "org.freedesktop.systemd1"))
	return h
}

func (h *systemdHost) command(args ...string) simhost.Cmd {
	return simhost.Cmd{Args: slices.Concat(h.enter, args)}
}

// await repeats a command until it succeeds.
func (h *systemdHost) await(what string, c simhost.Cmd) {
	h.t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		r := h.Run(c)
		if r.ExitCode == 0 {
			return
		}
		if time.Now().After(deadline) {
			h.t.Fatalf("wait for %s: %s", what, r)
		}
	}
}

// run runs a command under systemd, which must succeed, and returns its output.
func (h *systemdHost) run(args ...string) string {
	h.t.Helper()
	r := h.Run(h.command(args...))
	simtest.Check(h.t, r.Err())
	return r.Stdout
}

// reload returns once systemd has applied its rules again, which it does before
// it takes another request.
func (h *systemdHost) reload() {
	h.t.Helper()
	h.run("sh", "-ec", "systemctl daemon-reload; systemctl show --property=Version")
}

// A scoped is a container that runs under the systemd cgroup driver.
type scoped struct {
	*simtest.Bundle
	host *systemdHost
	via  simhost.Via
}

func (h *systemdHost) start(b *simtest.Bundle, via simhost.Via) scoped {
	h.t.Helper()
	c := scoped{b, h, via}
	b.Spec.Linux.CgroupsPath = "system.slice:test:" + b.ID
	b.Spec.Process.Args = []string{"sleep", "inf"}
	simtest.Check(h.t, b.WriteSpec(via))
	c.call("run", "--detach", "--bundle", b.Dir, b.ID)
	return c
}

func (c scoped) unit() string { return "test-" + c.ID + ".scope" }

func (c scoped) call(args ...string) string {
	c.host.t.Helper()
	cmd := c.Command(c.via, append([]string{"--systemd-cgroup"}, args...)...)
	if c.via.Door == simhost.Shim {
		cmd.Args[0] = simhost.BinDir + "/" + cmd.Args[0]
	}
	cmd.Args = slices.Concat(c.host.enter, cmd.Args)
	r := c.host.Run(cmd)
	simtest.Check(c.host.t, r.Err())
	return r.Stdout
}

func (c scoped) survey() survey {
	c.host.t.Helper()
	return parseSurvey(c.host.t, c.call("exec", c.ID, "sh", "-ec", surveyScript))
}
