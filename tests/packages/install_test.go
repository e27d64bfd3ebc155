package packages

import (
	"os"
	"strings"
	"testing"

	"github.com/gpuhook/gpuhook/tests/assets"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

// This tests the last commit, not the working tree. The host has no Go.
func TestMakeInstallFromClone(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	// Under sudo, build as the user, whose build cache is warm and must stay theirs.
	asUser := ""
	if uid := os.Getenv("SUDO_UID"); uid != "" {
		mustRun(t, dir, "chmod a+x ..; chown "+uid+" .")
		asUser = `setpriv --reuid "$SUDO_UID" --regid "$SUDO_GID" --clear-groups `
	}
	mustRun(t, dir, asUser+`sh -ec 'git clone -q --depth 1 "file://$TOP" src; make -C src; tar -cf src.tar --exclude=.git --exclude=.build/manual src'`,
		"TOP="+checkout(t), "MAKEFLAGS=")
	unpack := func(t *testing.T) host {
		h := newHost(t)
		h.Sh("tar -xf " + h.fetch(dir, "src.tar"))
		return h
	}

	t.Run("on a host", func(t *testing.T) {
		t.Parallel()
		h := unpack(t)
		h.WriteFile("/etc/docker/daemon.json", daemonJSON, 0o644)
		before := h.Sh(engineFiles)
		h.Sh("umask 077; make -C /src install NVIDIA_COMPAT=1 NVTX_DIR=" + simtest.AssetDir(t, assets.NVTX) + "/include")
		h.expect(engineFiles, before)
		h.expect("find /usr/local /etc/gpuhook ! -perm -o=r; cmp /etc/gpuhook/config.toml /src/packaging/config.toml", "")
		h.mainJob("/usr/local/bin")

		h.WriteConfig("# mine\n")
		h.Sh("gpuhook configure docker --set-as-default; gpuhook configure podman; nvidia-ctk runtime configure; gpuhook cdi refresh")
		configured := h.Sh(engineFiles)
		// An earlier release linked this name to the CLI.
		h.expect("cd /usr/local/bin; readlink nvidia-cdi-hook; ln -sf gpuhook nvidia-cdi-hook", "gpuhook-prestart\n")
		h.Sh("make -C /src install")
		h.expect("readlink /usr/local/bin/nvidia-cdi-hook", "gpuhook-prestart\n")
		// Other copies come and go without a word to the engines.
		h.Sh("for where in PREFIX=/opt/gpu DESTDIR=/tmp/stage; do make -C /src install uninstall $where; done")
		h.expect(engineFiles, configured)

		h.Sh("rm -r /src/bin /src/.build; make -C /src uninstall")
		h.expect(engineFiles, before)
		h.expect("find /usr/local /opt/gpu /tmp/stage/usr ! -type d; cat /etc/gpuhook/config.toml", "# mine\n")
		h.fails("make -C /src uninstall", "give the PREFIX")
		h.fails("make -C /src install", `run "make" first`)
	})

	t.Run("staged", func(t *testing.T) {
		t.Parallel()
		h := unpack(t)
		h.Sh("make -C /src install PREFIX=/opt/gpu/ DESTDIR='/tmp/a b'")
		h.expect(`cd '/tmp/a b'; ls . opt/gpu/bin; grep -rhoI '/[a-z/ ]*/bin/gpuhook' opt/gpu/lib opt/gpu/share/containers | sort -u`,
			".:\netc\nopt\n\nopt/gpu/bin:\ngpuhook\ngpuhook-nvml\ngpuhook-prestart\ngpuhook-runtime\n/opt/gpu/bin/gpuhook\n")
		h.expect(leftovers+"; ls -d /etc/gpuhook /opt/gpu 2>/dev/null || true", "")
		h.fails("make -C /src install PREFIX=here", "absolute path")

		h.WriteFile("/usr/local/bin/nvidia-ctk", "the toolkit's", 0o755)
		h.fails("make -C /src install NVIDIA_COMPAT=1", "remove NVIDIA's toolkit first")
		h.expect("find /usr/local ! -type d", "/usr/local/bin/nvidia-ctk\n")
	})
}

func TestTarballAsPlainUser(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	script := `cd; tar -xzf ` + h.fetch(dist(t), "*-amd64.tar.gz") + `; export PREFIX=$HOME/.local
		gpuhook-*/install.sh; .local/bin/gpuhook list; .local/bin/gpuhook configure docker; grep -q gpuhook .config/docker/daemon.json
		gpuhook-*/install.sh uninstall; echo left: $(find .local .config ! -type d ! -name '*lock' 2>/dev/null)`
	r := h.Run(simhost.Cmd{UID: simhost.UserID, Args: []string{"sh", "-ec", script}})
	if r.ExitCode != 0 || !strings.Contains(r.Stdout, "GPU-") || !strings.HasSuffix(r.Stdout, "\nleft:\n") {
		t.Error(r)
	}
}
