// Package packages installs what "make test-packages" has built, with real dpkg and rpm.
package packages

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gpuhook/gpuhook/tests/assets"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

// A format is a package manager: shell commands that take files or package names.
type format struct {
	name                   string
	setUp, install, remove string
	// main, nvtx and compat match the packages for this machine.
	main, nvtx, compat string
}

func (f format) String() string { return f.name }

// Each starts from a database that holds only what our packages depend on.
var (
	deb = format{
		name: "deb",
		setUp: `dpkg-query -s libc6 | grep -E '^(Package|Status|Version|Architecture|Maintainer|Description):' >/tmp/status
			rm -rf /var/lib/dpkg /etc/dpkg/dpkg.cfg.d; mkdir -p /var/lib/dpkg/info; cp /tmp/status /var/lib/dpkg/
			echo /etc/ld.so.conf /usr /usr/bin /usr/lib /usr/share /etc | tr ' ' '\n' >/var/lib/dpkg/info/libc6.list`,
		install: "dpkg --force-confold -i ", remove: "dpkg -r ",
		main: "gpuhook_*_amd64.deb", nvtx: "gpuhook-nvtx_*.deb", compat: "gpuhook-nvidia-compat_*.deb",
	}
	rpm = format{
		name: "rpm",
		setUp: `cat >/tmp/base.spec <<-EOF
			Name: base
			Version: 1
			Release: 1
			Summary: base
			License: none
			Provides: /bin/sh coreutils grep sed libc.so.6(GLIBC_2.17)(64bit)
			%description
			%files
			EOF
			rpmbuild -bb --quiet --define '_rpmdir /tmp' /tmp/base.spec; rpm -i /tmp/x86_64/base-*.rpm`,
		install: "rpm -U ", remove: "rpm -e ",
		main: "gpuhook-[0-9]*.x86_64.rpm", nvtx: "gpuhook-nvtx-*.rpm", compat: "gpuhook-nvidia-compat-*.rpm",
	}
	formats = []format{deb, rpm}
)

func checkout(t *testing.T, path ...string) string {
	t.Helper()
	dir, err := assets.Checkout()
	simtest.Check(t, err)
	return filepath.Join(append([]string{dir}, path...)...)
}

func dist(t *testing.T) string {
	t.Helper()
	dir := checkout(t, ".build/dist")
	if _, err := os.Stat(dir); err != nil {
		t.Fatalf(`%v: run "make test-packages" first`, err)
	}
	return dir
}

// A host has no gpuhook and no NVTX headers yet.
type host struct {
	*simtest.Host
	t *testing.T
}

func newHost(t *testing.T, layers ...*assets.Asset) host {
	t.Helper()
	return host{simtest.New(t, simhost.Options{NoPrograms: true, NoNVTX: true, Layers: append(layers, assets.PackageTools)}), t}
}

// newHostWith returns a host that has these of our packages installed.
func newHostWith(t *testing.T, f format, packages ...string) host {
	t.Helper()
	h := newHost(t)
	h.Sh(f.setUp)
	h.Sh(f.install + h.fetch(dist(t), packages...))
	return h
}

// fetch copies the files that match into the host, and returns their paths there.
func (h host) fetch(dir string, patterns ...string) string {
	h.t.Helper()
	var paths []string
	for _, pattern := range patterns {
		files, _ := filepath.Glob(filepath.Join(dir, pattern))
		if len(files) == 0 {
			h.t.Fatalf("%s has no %s", dir, pattern)
		}
		for _, file := range files {
			path := "/tmp/packages/" + filepath.Base(file)
			simtest.Check(h.t, h.CopyIn(file, path))
			paths = append(paths, path)
		}
	}
	return strings.Join(paths, " ")
}

func (h host) expect(script, want string) {
	h.t.Helper()
	if got := h.Sh(script); got != want {
		h.t.Errorf("%s\ngot:\n%s\nwant:\n%s", script, got, want)
	}
}

// fails runs a script that must fail, and say why.
func (h host) fails(script, reason string) {
	h.t.Helper()
	if r := h.Run(simhost.Cmd{Args: []string{"sh", "-ec", script}}); r.ExitCode == 0 || !strings.Contains(r.Stderr, reason) {
		h.t.Errorf("want a failure with %q: %v", reason, r)
	}
}

// engineFiles lists every setting of an engine, with its digest.
const engineFiles = `find /etc/docker /etc/containerd /etc/containers /etc/crio /etc/cdi /run/cdi -type f 2>/dev/null | sort | xargs -r sha256sum`

// leftovers lists what looks like ours, but for the settings.
const leftovers = `find /usr/bin /usr/local /usr/lib/systemd /usr/share/man/man[15] /usr/share/containers /usr/share/*sh* /usr/share/gpuhook /usr/share/licenses \
	/etc/systemd \( -name '*gpuhook*' -o -lname '*gpuhook*' \) 2>/dev/null || true`

const daemonJSON = "{\n\t\"data-root\": \"/var/lib/docker\"\n}\n"

// mainJob has a plain user open a granted GPU and no other, compile against
// NVTX and libcuda, and write a cache, through the programs in bin.
func (h host) mainJob(bin string) {
	h.t.Helper()
	b := h.NewBundle(simhost.BundleOptions{Image: assets.DevImage, UID: 1234, Env: []string{"NVIDIA_VISIBLE_DEVICES=0", "GPUHOOK_CACHE=on"}})
	b.Spec.Process.Args = []string{"sh", "-ec", simhost.OpenScript("/dev/nvidia2") + "\n" + simhost.OpenScript("/dev/nvidia3") + `
		printf '#include <nvtx3/nvToolsExt.h>\nint cuInit(int);\nint main(int n){nvtxMarkA("x");return n>1&&cuInit(0);}' >/tmp/a.c
		gcc -o /tmp/a /tmp/a.c -lcuda; /tmp/a; touch ~/.cache/torch/kernels/k; echo done`}
	simtest.Check(h.t, b.WriteSpec(simhost.Via{Door: simhost.Plain}))
	h.expect(fmt.Sprintf("%s/gpuhook-runtime run --bundle %s %s", bin, b.Dir, b.ID), "allowed\nmissing\ndone\n")
}

// run runs a script on the machine, in a folder of the test's.
func run(t *testing.T, dir, script string, env ...string) (string, error) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", script)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func mustRun(t *testing.T, dir, script string, env ...string) string {
	t.Helper()
	out, err := run(t, dir, script, env...)
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return out
}

// nfpm returns the variable that names it.
func nfpm(t *testing.T) string {
	t.Helper()
	dir, err := assets.NFPM.Dir()
	simtest.Check(t, err)
	return "NFPM=" + dir + "/bin/nfpm"
}
