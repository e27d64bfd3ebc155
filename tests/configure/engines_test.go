package configure

import (
	"fmt"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"

	"github.com/gpuhook/gpuhook/tests/assets"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

func TestDockerdAcceptsTheResult(t *testing.T) {
	h := newHost(t, assets.DockerCurrent)
	validate := simhost.Cmd{Args: []string{"dockerd", "--validate", "--config-file", daemonJSON}}
	h.WriteFile(daemonJSON, `{"default-runtim": "runc"}`, 0o644)
	if r := h.Run(validate); r.ExitCode == 0 {
		t.Fatalf("dockerd does not notice a misspelt key: %s", r)
	}
	for _, content := range []string{
		"", "{}", "\ufeff{\r\n\t\"labels\": [\"site=Zürich\"]\r\n}",
		`{"storage-driver":"overlay2","default-runtime":"a","runtimes":{"a":{"path":"/bin/true","runtimeArgs":["-x"]}}}`,
	} {
		h.WriteFile(daemonJSON, content, 0o644)
		h.Sh("gpuhook configure docker --set-as-default")
		simtest.Check(t, h.Run(validate).Err())
		h.Sh("gpuhook unconfigure docker")
		h.expect("unconfigure", h.ReadFile(daemonJSON), content)
	}
}

// criHandlers returns the handlers that containerd 1 makes of its files.
func (h host) criHandlers() string {
	var dump struct {
		Plugins map[string]struct {
			Containerd struct {
				Default  string `toml:"default_runtime_name"`
				Runtimes map[string]struct {
					Type    string `toml:"runtime_type"`
					Options struct {
						BinaryName    string
						SystemdCgroup bool
					}
				}
			}
		}
	}
	simtest.Check(h.t, toml.Unmarshal([]byte(h.Sh("containerd config dump")), &dump))
	return fmt.Sprint(dump.Plugins["io.containerd.grpc.v1.cri"].Containerd)
}

func TestContainerdReadsTheResult(t *testing.T) {
	h := newHost(t, assets.Containerd)
	const cri = `plugins."io.containerd.grpc.v1.cri"`
	const systemd = "[" + cri + ".containerd.runtimes.runc]\nruntime_type = 'io.containerd.runc.v2'\noptions.SystemdCgroup = true\n"
	debian := h.ReadFile(configTOML)
	generated := strings.Replace(h.Sh("containerd config default"), "SystemdCgroup = false", "SystemdCgroup = true", 1)
	h.WriteFile("/etc/containerd/conf.d/a.toml", "version = 2\n"+systemd, 0o644)
	for _, tc := range []struct {
		name, content string
		systemd       bool
	}{
		{"Debian's", debian, false},
		{"empty", "", false},
		{"generated", generated, true},
		{"saved on Windows", "\ufeff" + strings.ReplaceAll("version = 2\n"+systemd, "\n", "\r\n"), true},
		{"version 1", "oom_score = 1\n" + strings.Replace(systemd, cri, "plugins.cri", 1), true},
		{"dotted keys", "version = 2\n[" + cri + "]\ncontainerd.snapshotter = 'native'\n", false},
		{"inline tables", "version = 2\n[" + cri + "]\ncontainerd = {runtimes = {runc = " +
			"{runtime_type = 'io.containerd.runc.v2', options = {SystemdCgroup = true}}}}\n", true},
		{"an import replaces the section", "imports = ['/etc/containerd/conf.d/*.toml']\n" + debian, true},
		{"an import by relative name", "imports = ['conf.d/a.toml']\n" + debian, true},
		{"a relative pattern, which 1.6.20 does not find", "imports = ['conf.d/*.toml']\n" + debian, false},
	} {
		h.WriteFile(configTOML, tc.content, 0o644)
		before := h.snapshot()
		h.Sh("gpuhook configure containerd --set-as-default")
		h.expect(tc.name, h.criHandlers(), fmt.Sprintf(
			"{gpuhook map[gpuhook:{io.containerd.runc.v2 {%s %v}} runc:{io.containerd.runc.v2 { %[2]v}}]}", runtime, tc.systemd))
		h.Sh("gpuhook unconfigure containerd")
		h.expect(tc.name, h.snapshot(), before)
	}
}

func TestPodmanCallsUs(t *testing.T) {
	const hook = "hook createRuntime\n"
	for _, tc := range []struct {
		name            string
		configurer, uid int
	}{
		{"root", 0, 0},
		{"rootless, configured by root", 0, simhost.UserID},
		{"rootless, configured by the user", simhost.UserID, simhost.UserID},
	} {
		t.Run(tc.name, func(t *testing.T) {
			h := newHost(t, assets.Podman)
			checkout, err := assets.Checkout()
			simtest.Check(t, err)
			const packaged = "/usr/share/containers/oci/hooks.d/gpuhook.json"
			h.Sh("mkdir -p $(dirname " + packaged + "); ln -s " + simhost.BinDir + "/gpuhook-prestart /usr/bin/")
			simtest.Check(t, h.CopyIn(checkout+"/packaging/hooks.d/gpuhook.json", packaged))
			h.Sh(fmt.Sprintf("cp -a %s /tmp/rootfs; chown -R %d:%[2]d /tmp/rootfs", simtest.AssetDir(t, assets.BusyboxImage), tc.uid))
			h.WriteFile("/etc/containers/containers.conf", podmanInTests, 0o644)
			calls := func(flags string) string {
				return h.as(tc.uid, ": >/tmp/calls; podman --storage-driver vfs "+flags+" run --rm --rootfs /tmp/rootfs true; cat /tmp/calls")
			}

			h.expect("only installed", calls(""), "")
			before := h.snapshot()
			h.as(tc.configurer, "umask 077; gpuhook configure podman")
			h.expect("configured", calls(""), hook)
			h.as(tc.configurer, "gpuhook configure podman --set-as-default")
			h.expect("as default", calls(""), "runtime\n"+hook)
			h.as(tc.configurer, "gpuhook unconfigure podman")
			h.expect("files", h.snapshot(), before)
		})
	}
}

// podmanInTests needs no network, systemd, cgroup controller or raised limit.
const podmanInTests = `[containers]
netns = "none"
pids_limit = 0
default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
`
