package configure

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

// Podman's set-up spans two files, a new folder, two records and a backup.
func TestKilledRuns(t *testing.T) {
	h := newHost(t)
	const conf, hook = "/etc/containers/containers.conf", "/etc/containers/oci/hooks.d/gpuhook.json"
	h.WriteFile(conf, "# mine\n[engine]\nruntime = 'crun'\n", 0o644)
	configure := []string{"gpuhook", "configure", "podman", "--set-as-default", "--config", conf}
	unconfigure := []string{"gpuhook", "unconfigure", "--all"}
	read := func(path string) string {
		content, _ := h.plain.ReadFile(path) // missing is one of the states
		return content
	}
	finish := func(args []string) { simtest.Check(t, h.Run(simhost.Cmd{Args: args}).Err()) }

	before, oldConf := h.snapshot(), read(conf)
	finish(configure)
	newConf, newHook := read(conf), read(hook)
	finish(unconfigure)

	// The delay homes in on the length of a run, however fast the machine is.
	random, length, killed := rand.New(rand.NewPCG(1, 2)), 10*time.Millisecond, 0
	for round := 0; killed < 200; round++ {
		victim := configure
		if round%2 == 1 {
			finish(configure)
			victim = unconfigure
		}
		p, err := h.plain.Start(simhost.Cmd{Args: victim})
		simtest.Check(t, err)
		time.Sleep(length/3 + time.Duration(random.Int64N(int64(length))))
		_ = p.Signal(unix.SIGKILL) // it may have ended
		r, err := p.Wait()
		simtest.Check(t, err)
		if r.ExitCode == 128+int(unix.SIGKILL) {
			killed, length = killed+1, length*103/100
		} else {
			simtest.Check(t, r.Err())
			length = length * 85 / 100
		}
		if c, k := read(conf), read(hook); c != oldConf && c != newConf || k != "" && k != newHook {
			t.Fatalf("round %d left a file that is neither old nor new:\n%s\n%s", round, c, k)
		}
		if round%4 < 2 {
			finish(configure)
			h.expect(fmt.Sprint("configure after round ", round), read(conf)+read(hook), newConf+newHook)
		}
		finish(unconfigure)
		if h.expect(fmt.Sprint("unconfigure after round ", round), read(conf)+read(hook), oldConf); t.Failed() {
			return
		}
	}
	finish(configure)
	finish(unconfigure)
	h.expect("files", h.snapshot(), before)
}

func TestConcurrentRuns(t *testing.T) {
	h := newHost(t)
	h.WriteFile(daemonJSON, "{\"default-runtime\": \"runc\"}\n", 0o644)
	before := h.snapshot()
	const atOnce = `run() { gpuhook "$@" >/dev/null & pids="$pids $!"; }; %s; for pid in $pids; do wait $pid; done`
	const engines = "docker containerd podman crio"
	h.Sh("for e in " + engines + "; do gpuhook configure $e --set-as-default; done")
	configured := h.Sh("cat /etc/docker/* /etc/containerd/* /etc/c*/*.conf.d/*.conf /etc/containers/oci/*/*")
	h.Sh("gpuhook unconfigure --all")

	h.Sh(fmt.Sprintf(atOnce, "for e in "+strings.Repeat(engines+" ", 4)+"; do run configure $e --set-as-default; done"))
	h.expect("configured", h.Sh("cat /etc/docker/* /etc/containerd/* /etc/c*/*.conf.d/*.conf /etc/containers/oci/*/*"), configured)
	h.Sh(fmt.Sprintf(atOnce, "for e in "+strings.Repeat(engines+" ", 4)+"; do run unconfigure $e; run configure $e; done"))
	h.Sh(fmt.Sprintf(atOnce, "for e in "+engines+" --all --all; do run unconfigure $e; done"))
	h.expect("unconfigured", h.snapshot(), before)
}

func TestFullDisk(t *testing.T) {
	h := newHost(t)
	for _, full := range []string{"/etc/containers/oci", "/var/lib/gpuhook"} {
		h.Sh("mkdir -p " + full + "; mount -t tmpfs -o size=16k full " + full + "; cat /dev/zero >" + full + "/filler || true")
		before := h.Sh("find /etc/containers -type f")
		r := h.Run(simhost.Cmd{Args: []string{"gpuhook", "configure", "podman"}})
		if r.ExitCode != 1 || !strings.Contains(r.Stderr, full) || !strings.Contains(r.Stderr, "no space left on device") {
			t.Errorf("got %s", r)
		}
		h.expect("files", h.Sh("find /etc/containers -type f"), before)
		h.expect("with space again", h.Sh("rm "+full+"/filler; mount -o remount,size=1m "+full+
			"; gpuhook configure podman | grep -c ^Created; gpuhook unconfigure podman | grep -c ^Removed"), "2\n2\n")
	}
}
