package hosts

import (
	"testing"

	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

// upgrade replaces one library of Debian's driver, as unpacking its package would.
func (h *host) upgrade(library string) {
	h.t.Helper()
	h.install(`cd $T/nvidia/current; mv ` + library + `.so.$V ` + library + `.so.` + newer + `; ln -sf ` + library + `.so.` + newer + ` ` + library + `.so.1`)
}

// rememberDriver starts containers until the list of files is stored, which
// waits for the file clock to tick.
func (h *host) rememberDriver() {
	h.t.Helper()
	h.Sh("rm -f /run/gpuhook/driver")
	for range 100 {
		h.bundle("utility").Sh(hook, "true")
		if h.Sh("ls /run/gpuhook/driver || true") != "" {
			return
		}
	}
	h.t.Fatal("the driver's files are never remembered")
}

func TestHalfUpgradedDriver(t *testing.T) {
	t.Parallel()
	simtest.Each(t, doors, func(t *testing.T, via simhost.Via) {
		h := debianHost(t, nil)
		doctor := func() string {
			t.Helper()
			return h.Run(simhost.Cmd{Args: []string{"gpuhook", "doctor", "--json"}}).Stdout
		}
		h.rememberDriver()
		h.upgrade("libnvcuvid")
		h.expectRefusal(h.bundle("video"), via, "libnvcuvid", h.version, newer)
		h.expect("compute without the decoder", h.bundle("compute").Sh(via, "probe libcuda.so.1"), "libcuda.so.$V")
		h.expectWords("doctor", doctor(), "libnvcuvid, and those that ask for video are refused: the host has version "+newer)

		h.rememberDriver()
		h.upgrade("libcuda")
		refuses := func() {
			t.Helper()
			h.expectRefusal(h.bundle("compute,utility"), via, "mismatch", "libcuda", h.version, newer, "reboot")
			h.expectRefusal(h.bundle("compute", "GPUHOOK_OPTIONAL=1"), via, "mismatch")
			h.expect("utility", h.bundle("utility").Sh(via, "probe libnvidia-ml.so.1"), "libnvidia-ml.so.$V")
		}
		refuses()
		// The list that is remembered now is that of the half-upgraded host.
		h.rememberDriver()
		refuses()
		h.expectWords("doctor", doctor(), "has libcuda only in version "+newer, "sudo reboot")

		h.install(`cd $T/nvidia/current; mv libcuda.so.` + newer + ` libcuda.so.$V`)
		h.expect("after going back", h.bundle("compute").Sh(via, "probe libcuda.so.1"), "libcuda.so.$V")
	})
}
