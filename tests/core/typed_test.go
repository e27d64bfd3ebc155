package core

import (
	"testing"

	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

func TestVariablesAsPeopleTypeThem(t *testing.T) {
	t.Parallel()
	m := simtest.DefaultMachine(t)
	m.GDRCopy = true
	h := simtest.New(t, simhost.Options{Machine: &m})
	simtest.Each(t, twoDoors, func(t *testing.T, via simhost.Via) {
		h := h.With(t)
		for _, c := range []struct {
			env  []string
			want string
		}{
			{[]string{`NVIDIA_VISIBLE_DEVICES="all"`}, "nvidia0 nvidia2 nvidia3"},
			{[]string{`NVIDIA_VISIBLE_DEVICES=""`}, ""},
			{[]string{"CUDA_VERSION=\r"}, ""},
			{[]string{"NVIDIA_VISIBLE_DEVICES=NVIDIA.COM/GPU=0", "NVIDIA_GDRCOPY=1"}, "gdrdrv nvidia2"},
			{[]string{gpu0, "NVIDIA_REQUIRE_CUDA=cuda>=99", `NVIDIA_DISABLE_REQUIRE="1"`}, "nvidia2"},
			{[]string{gpu0, `NVIDIA_REQUIRE_CUDA="cuda>=12"`, "NVIDIA_DRIVER_CAPABILITIES='compute,utility'", `GPUHOOK_NVTX="off"`}, "nvidia2"},
		} {
			equal(t, c.env[len(c.env)-1], h.NewBundle(env(c.env...)).Sh(via, usable), c.want)
		}
		contains(t, warned(t, h.NewBundle(env(gpu0, "GPUHOOK_CAHCE=off", "NVIDIA_GDRCOPY=maybe")), via, "request-ignored"),
			`"GPUHOOK_CAHCE" is ignored; the nearest is GPUHOOK_CACHE`, `NVIDIA_GDRCOPY="maybe"`)
	})
}

func TestDanglingSettingsRefuseGPURequests(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	const home = "/home/" + simhost.User
	for link, rootless := range map[string]bool{
		"/etc/gpuhook/config.toml": false, "/etc/gpuhook": false, "/etc/nvidia-container-runtime/config.toml": false,
		home + "/.config/gpuhook/config.toml": true,
	} {
		h.Sh("mkdir -p $(dirname " + link + "); rm -rf " + link + "; ln -s /mnt/gone " + link)
		doors := twoDoors
		if rootless {
			doors = []simhost.Via{viaShim}
		}
		for _, via := range doors {
			refused(t, h.NewBundle(simhost.BundleOptions{Env: []string{gpu0}, Rootless: rootless}), via, link+" is a dangling symlink", "/mnt/gone")
			equal(t, "a container that asks for nothing", h.NewBundle(simhost.BundleOptions{Rootless: rootless}).Sh(via, "echo started"), "started")
		}
		h.Sh("rm " + link)
	}
}
