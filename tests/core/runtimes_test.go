package core

import (
	"testing"

	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

const (
	ourSettings      = "/etc/gpuhook/config.toml"
	toolkitsSettings = "/etc/nvidia-container-runtime/config.toml"
)

// keepsItsRuntime starts a container through the shim and applies each fault in
// turn to the settings that setup writes. The shim must still find the container,
// and also one that started during the fault, once the settings are mended.
func keepsItsRuntime(t *testing.T, runtime simhost.Runtime, setup string, faults ...string) {
	t.Helper()
	h := simtest.New(t, simhost.Options{})
	// The shim has both runtimes on its PATH, so only the settings choose.
	h.Sh("mkdir -p /etc/gpuhook /etc/nvidia-container-runtime /usr/libexec/runtimes/both; cd /usr/libexec/runtimes; ln -s $PWD/runc/runc $PWD/crun/crun both")
	via, direct := simhost.Via{Door: simhost.Shim, Runtime: "both"}, simhost.Via{Door: simhost.Plain, Runtime: runtime}
	setup = "rm -f " + ourSettings + " " + toolkitsSettings + "; " + setup
	h.Sh(setup)
	before := h.NewBundle(env(gpu0))
	before.Start(via, "sleep", "600")
	contains(t, before.Call(direct, "state", before.ID).Stdout, `"running"`)
	for _, fault := range faults {
		h.Sh(fault)
		refused(t, h.NewBundle(env(gpu0)), via, "settings /etc/")
		if r := before.Call(via, "kill", before.ID, "CONT"); r.ExitCode != 0 {
			t.Errorf("after %s: %s", fault, r)
		}
		during := h.NewBundle(env())
		during.Start(via, "sleep", "600")
		h.Sh(setup)
		if r := during.Call(via, "kill", during.ID, "KILL"); r.ExitCode != 0 {
			t.Errorf("a container that started after %s: %s", fault, r)
		}
	}
}

func TestMistakeBesideTheRuntimeKeepsIt(t *testing.T) {
	t.Parallel()
	// With nothing remembered, as after a reboot, the shim has only the broken file.
	above := func(line, file string) string { return "rm -rf /run/gpuhook; sed -i '1i " + line + "' " + file }
	keepsItsRuntime(t, simhost.Crun, `printf '[runtime]\nprograms = ["crun"]\n' >`+ourSettings,
		above("log.level = debug", ourSettings), above("nvml.timeout = 60", ourSettings))
	keepsItsRuntime(t, simhost.Crun, `echo 'nvidia-container-runtime.runtimes = ["crun"]' >`+toolkitsSettings,
		above("disable-require = yes", toolkitsSettings))
}

func TestLastGoodRuntimeIsRemembered(t *testing.T) {
	t.Parallel()
	keepsItsRuntime(t, simhost.Crun, `echo 'runtime.programs = ["crun"]' >`+ourSettings,
		"sed -i s/programs/program/ "+ourSettings, "sed -i 's/]//' "+ourSettings, "ln -sf /mnt/gone "+ourSettings)
	keepsItsRuntime(t, simhost.Runc, `echo 'toolkit.config = "none"' >`+ourSettings+`; echo 'nvidia-container-runtime.runtimes = ["crun"]' >`+toolkitsSettings,
		"sed -i s/config/confg/ "+ourSettings)
}
