package packages

import (
	"os"
	"strings"
	"testing"

	"github.com/gpuhook/gpuhook/tests/assets"
	"github.com/gpuhook/gpuhook/tests/daemons"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

func TestInstallUpgradeRemove(t *testing.T) {
	t.Parallel()
	// The next release ships another config file, and has no NVTX_DIR.
	next := t.TempDir()
	out := mustRun(t, next, `cp -R "$TOP/.build/files" .; ln -s "$TOP/.build/amd64" .; echo '# new' >>files/config.toml
		"$TOP/packaging/build.sh" . dist`, "TOP="+checkout(t), nfpm(t), "VERSION=v999.0.0", "ARCHES=amd64", "NVTX_DIR=")
	if !strings.Contains(out, "gpuhook-nvtx is left out") || strings.Contains(out, "dist/gpuhook-nvtx") {
		t.Errorf("without NVTX_DIR:\n%s", out)
	}

	simtest.Each(t, formats, func(t *testing.T, f format) {
		h := newHost(t)
		h.Sh(f.setUp)
		h.WriteFile("/etc/docker/daemon.json", daemonJSON, 0o644)
		before := h.Sh(engineFiles)
		h.Sh(f.install + h.fetch(dist(t), f.main, f.nvtx))
		h.expect(engineFiles, before)
		h.expect("cd /usr/lib/systemd/system; ls *.wants/gpuhook*; find /etc/systemd -name 'gpuhook*'", "timers.target.wants/gpuhook-cache-prune.timer\n")
		h.mainJob("/usr/bin")

		const settings = "[log]\nlevel = \"info\"\n"
		h.WriteConfig(settings)
		h.Sh(f.install + h.fetch(dist(t), f.compat))
		h.Sh(`for engine in docker containerd podman crio; do gpuhook configure $engine --set-as-default; done
			nvidia-ctk runtime configure --runtime docker; gpuhook cdi refresh; test -s /run/cdi/gpuhook.json
			mkdir -p /etc/systemd/system/multi-user.target.wants
			ln -s /usr/lib/systemd/system/gpuhook-cdi-refresh.service /etc/systemd/system/multi-user.target.wants/`)
		configured := h.Sh(engineFiles)
		h.Sh(f.install + h.fetch(next+"/dist", f.main, f.compat))
		h.expect(engineFiles, configured)
		h.expect("cat /etc/gpuhook/config.toml", settings)
		h.expect("tail -qn1 /etc/gpuhook/config.toml.*", "# new\n")

		h.Sh("rm /etc/gpuhook/config.toml.*; " + f.remove + "gpuhook-nvidia-compat gpuhook-nvtx gpuhook")
		h.expect(engineFiles, before)
		h.expect(leftovers, "")
		h.expect("cat /etc/gpuhook/config.toml*", settings)
	})
}

func TestRemovalOfEntriesWrittenByHand(t *testing.T) {
	t.Parallel()
	simtest.Each(t, formats, func(t *testing.T, f format) {
		h := newHostWith(t, f, f.main)
		h.Sh("gpuhook cdi generate --output /etc/cdi/mine.yaml")
		h.WriteFile("/etc/cdi/other.json", `{"kind": "example.com/thing"}`, 0o644)
		h.WriteFile("/etc/containers/oci/hooks.d/mine.json", `{"hook": {"path": "/usr/bin/gpuhook-prestart"}}`, 0o644)
		h.WriteFile("/etc/systemd/system/docker.service.d/override.conf", "[Service]\nEnvironment=DOCKER_BUILDKIT_RUNC_COMMAND=/usr/bin/gpuhook-runtime\n", 0o644)
		h.Sh("mkdir -p /usr/local/sbin; ln -sf /usr/bin/gpuhook-runtime /usr/local/sbin/runc")

		const entry = `{"default-runtime": "gpu", "runtimes": {"gpu": {"path": "gpuhook-runtime"}}, "debug": true`
		h.WriteFile("/etc/docker/daemon.json", entry, 0o644)
		h.fails(f.remove+"gpuhook", "/etc/docker/daemon.json")
		h.expect("gpuhook --version >/dev/null; cat /etc/docker/daemon.json", entry)

		h.WriteFile("/etc/docker/daemon.json", entry+"}", 0o644)
		out := h.Sh(f.remove + "gpuhook 2>&1")
		for _, warning := range []string{"hooks.d/mine.json still names", "override.conf still names", "/usr/local/sbin/runc leads to"} {
			if !strings.Contains(out, warning) {
				t.Errorf("no warning %q:\n%s", warning, out)
			}
		}
		if got := h.ReadFile("/etc/docker/daemon.json"); strings.Contains(got, "gpu") || !strings.Contains(got, `"debug": true`) {
			t.Errorf("daemon.json is %s", got)
		}
		h.expect("ls /etc/cdi", "mine.yaml.disabled\nother.json\n")
	})
}

func TestRemovalWhenOnlyTheHookFileIsLeft(t *testing.T) {
	t.Parallel()
	h := newHostWith(t, deb, deb.main)
	before := h.Sh(engineFiles)
	h.Sh("gpuhook configure podman; rm /etc/containers/containers.conf.d/99-gpuhook.conf; " + deb.remove + "gpuhook")
	h.expect(engineFiles, before)
}

// aptInstall knows no archive, only the files that it is given.
const aptInstall = "rm -rf /etc/apt/sources.list* /etc/apt/apt.conf.d /var/lib/apt/lists/*; apt-get install --yes "

// What the toolkit's nvidia-ctk leaves.
const toolkitDaemonJSON = `{"default-runtime": "nvidia", "runtimes": {"nvidia": {"args": [], "path": "nvidia-container-runtime"}}}`

// standInToolkit builds packages with the toolkit's names, files and dependencies.
func standInToolkit(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	simtest.Check(t, os.WriteFile(dir+"/program", []byte("#!/bin/sh\necho toolkit\n"), 0o755))
	mustRun(t, dir, `pack() {
			name=$1 depends=$2; shift 2
			echo "{name: $name, arch: all, version: 1.18.0, maintainer: none, depends: [$depends], contents: [
				$(printf '{src: program, dst: /usr/bin/%s},' "$@")]}" >nfpm.yaml
			"$NFPM" package -p deb; "$NFPM" package -p rpm
		}
		pack libnvidia-container-tools '' nvidia-container-cli
		pack nvidia-container-toolkit-base '' nvidia-container-runtime nvidia-ctk nvidia-cdi-hook
		pack nvidia-container-toolkit 'libnvidia-container-tools, nvidia-container-toolkit-base' nvidia-container-runtime-hook`, nfpm(t))
	return dir
}

// Docker keeps working while the toolkit is replaced, and then as each package goes.
func TestMoveFromToolkitUnderDocker(t *testing.T) {
	t.Parallel()
	h := newHost(t, daemons.Docker26...)
	h.Sh(deb.setUp)
	h.Sh(deb.install + h.fetch(standInToolkit(t), "*.deb"))
	h.WriteFile("/etc/docker/daemon.json", toolkitDaemonJSON, 0o644)
	h.Sh(aptInstall + h.fetch(dist(t), deb.main, deb.compat))
	h.expect("cat /etc/docker/daemon.json", toolkitDaemonJSON)

	docker := func(want string, flags ...string) {
		t.Helper()
		d := daemons.StartDocker(t, h.Host, daemons.DockerOptions{})
		for _, flag := range flags {
			h.expect("docker run --rm "+flag+" "+daemons.Plain+" sh -c 'ls /dev/nvidia[0-9] || echo none'", want)
		}
		d.Stop(t)
	}
	const variable = "-e NVIDIA_VISIBLE_DEVICES=0"
	docker("/dev/nvidia2\n", "--gpus device=0", variable)
	h.Sh(deb.remove + "gpuhook-nvidia-compat")
	h.expect("cat /var/lib/gpuhook/engines/daemon.json-*.saved", toolkitDaemonJSON)
	docker("/dev/nvidia2\n", variable)
	h.Sh(deb.remove + "gpuhook")
	docker("none\n", variable)
}

func TestSwapBackUnderAPT(t *testing.T) {
	t.Parallel()
	h := newHostWith(t, deb, deb.main, deb.compat)
	h.WriteFile("/etc/docker/daemon.json", toolkitDaemonJSON, 0o644)
	h.Sh(aptInstall + h.fetch(standInToolkit(t), "*.deb"))
	h.expect("nvidia-container-runtime; cat /etc/docker/daemon.json",
		"toolkit\n"+strings.Replace(toolkitDaemonJSON, "nvidia-container-runtime", "/usr/bin/gpuhook-runtime", 1))
}

func TestSwapWithToolkitUnderRPM(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.Sh(rpm.setUp)
	toolkit := h.fetch(standInToolkit(t), "*.rpm")
	h.Sh(rpm.install + toolkit)
	h.WriteFile("/etc/docker/daemon.json", toolkitDaemonJSON, 0o644)
	h.Sh(rpm.install + h.fetch(dist(t), rpm.main, rpm.compat))
	h.expect("rpm -qa --qf '%{name}\n' | sort", "base\ngpuhook\ngpuhook-nvidia-compat\n")
	h.expect("rpm -q --qf '%{name}\n' --whatprovides nvidia-container-toolkit", "gpuhook-nvidia-compat\n")
	h.Sh("nvidia-ctk runtime configure --runtime containerd; nvidia-container-cli info")
	h.fails(rpm.install+toolkit, "conflicts with")

	// "dnf swap" does both in one transaction, which rpm's command cannot: it installs, then erases.
	configured := h.Sh(engineFiles)
	h.Sh(rpm.install + "--nodeps --replacefiles " + toolkit + "; " + rpm.remove + "gpuhook-nvidia-compat")
	h.expect("nvidia-container-runtime", "toolkit\n")
	h.expect(engineFiles, configured)
}

func TestUnits(t *testing.T) {
	t.Parallel()
	h := newHost(t, assets.Systemd)
	h.Sh(deb.setUp)
	h.Sh(deb.install + h.fetch(dist(t), deb.main, deb.compat))
	h.expect("cd /usr/lib/systemd/system; systemd-analyze verify gpuhook-* 2>&1", "")
	// systemd works out what a boot would start, and starts nothing.
	boot := func(want string) {
		t.Helper()
		r := h.Run(simhost.Cmd{UID: simhost.UserID, Args: []string{
			"sh", "-c",
			`/lib/systemd/systemd --test --system --unit=multi-user.target | sed -n 's/.*Action: \(gpuhook.*\) -> start/\1/p' | sort -u`,
		}})
		if r.Stdout != want {
			t.Errorf("a boot should start:\n%s%v", want, r)
		}
	}
	boot("gpuhook-cache-prune.timer\n")
	// Only a host that had the toolkit's spec at boot gets ours unasked.
	h.Sh("dpkg --purge gpuhook-nvidia-compat; mkdir -p /run/cdi; touch /run/cdi/nvidia.yaml")
	h.Sh(deb.install + h.fetch(dist(t), deb.compat) + "; rm /run/cdi/nvidia.yaml")
	boot("gpuhook-cache-prune.timer\ngpuhook-cdi-refresh.service\n")
	h.Sh(`sed -n 's/^ExecStart=//p' /usr/lib/systemd/system/gpuhook-*.service | sh -e`)
	if got := h.Sh("gpuhook cdi list"); !strings.Contains(got, "nvidia.com/gpu=all") {
		t.Errorf("after the units' commands, the CDI devices are:\n%s", got)
	}
	if r := h.Run(simhost.Cmd{Args: []string{"man", "gpuhook-configure"}}); !strings.Contains(r.Stdout, "--set-as-default") {
		t.Error(r)
	}
}
