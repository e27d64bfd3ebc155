package compat

import (
	"os"
	"strings"
	"testing"

	"github.com/gpuhook/gpuhook/tests/simgpu"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

const toolkitConfig = "/etc/nvidia-container-runtime/config.toml"

func TestStockToolkitSettings(t *testing.T) {
	t.Parallel()
	simtest.Each(t, []string{"packaged", "operator"}, func(t *testing.T, name string) {
		h := newHost(t, simhost.Options{}, nil)
		text, err := os.ReadFile("testdata/" + name + ".toml")
		simtest.Check(t, err)
		h.WriteFile(toolkitConfig, string(text), 0o644)
		root, notes := "", ""
		if name == "operator" {
			root = "/run/nvidia/driver"
			notes = "gpuhook: warning: nvidia-container-runtime.modes.cdi.default-kind in " + toolkitConfig + " has no equivalent in gpuhook and is ignored"
			h.Sh("mkdir -p " + root + multiarch + "; cd " + simhost.DriverDir + "; cp libcuda.so.*.* libnvidia-ml.so.*.* " + root + multiarch)
		}
		for _, via := range []simhost.Via{viaHook, viaShim} {
			h.equal("a container", h.bundle("NVIDIA_VISIBLE_DEVICES=0").Sh(via, usableGPUs+capabilities), "nvidia2\ncompute utility")
		}
		h.contains(h.Sh("nvidia-container-cli list --libraries | grep /libcuda.so"), root+multiarch)
		h.equal("notes", h.run("gpuhook configure docker").Stderr, notes)
	})
}

func TestSettingsResolveKeyByKey(t *testing.T) {
	t.Parallel()
	h := newHost(t, simhost.Options{}, nil)
	h.WriteFile(toolkitConfig, `disable-require = true
supported-driver-capabilities = "utility,video"
accept-nvidia-visible-devices-envvar-when-unprivileged = false
nvidia-container-cli.user = "root:video"`, 0o644)
	env := []string{"NVIDIA_VISIBLE_DEVICES=0", "NVIDIA_DRIVER_CAPABILITIES=all", "NVIDIA_REQUIRE_CUDA=cuda>=99"}
	for _, via := range []simhost.Via{viaHook, viaShim} {
		h.WriteConfig("")
		h.equal("theirs alone", h.bundle(env...).Sh(via, usableGPUs+"test ! -e /dev/nvidiactl"), "")
		h.WriteConfig(`request.environment = "always"`)
		h.equal("one key of ours", h.bundle(env...).Sh(via, usableGPUs+capabilities), "nvidia2\nutility video")
		h.WriteConfig(`toolkit.config = "none"`)
		h.fails(h.bundle(env...).Run(via, "true"), "unsatisfied condition")
	}
	h.WriteConfig("")
	if got := h.run("nvidia-ctk runtime configure").Stderr; strings.Count(got, "nvidia-container-cli.user in "+toolkitConfig) != 1 {
		t.Errorf("want the key reported once, got %s", got)
	}
}

func TestToolkitRestrictionRefuses(t *testing.T) {
	t.Parallel()
	h := newHost(t, simhost.Options{}, nil)
	for text, key := range map[string]string{
		`nvidia-container-runtime.mode = "cdi"`: "nvidia-container-runtime.mode",
		"features.disable-something-new = true": "features.disable-something-new",
		"disable-require = ":                    "line 1",
	} {
		h.WriteFile(toolkitConfig, text, 0o644)
		for _, via := range []simhost.Via{viaHook, viaShim} {
			h.fails(h.bundle("NVIDIA_VISIBLE_DEVICES=0").Run(via, "echo", "started"), toolkitConfig, key)
			h.equal("a container without GPUs", h.bundle().Sh(via, "echo started"), "started")
		}
		h.contains(h.run("gpuhook configure docker --dry-run").Stderr, "GPU requests will be refused", key)
	}
}

func TestIMEXChannelCreationCanBeDisabled(t *testing.T) {
	t.Parallel()
	h := newHost(t, simhost.Options{}, func(m *simgpu.Machine) { m.IMEXChannels = 2 })
	const channels = "/dev/nvidia-caps-imex-channels"
	h.WriteFile(toolkitConfig, "features.disable-imex-channel-creation = true", 0o644)
	h.Sh("rm " + channels + "/channel1")
	h.equal("a channel that exists", h.bundle("NVIDIA_VISIBLE_DEVICES=0", "NVIDIA_IMEX_CHANNELS=0").Sh(viaShim, "ls "+channels), "channel0")
	missing := h.bundle("NVIDIA_VISIBLE_DEVICES=0", "NVIDIA_IMEX_CHANNELS=1")
	h.fails(missing.Run(viaShim, "true"), "create-imex-channels", "mknod")
	h.equal("on the host", h.Sh("ls "+channels), "channel0")
	h.WriteConfig("driver.create-imex-channels = true")
	h.equal("allowed again", missing.Sh(viaShim, "ls "+channels), "channel1")
}
