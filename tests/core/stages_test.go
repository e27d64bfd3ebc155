package core

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/gpuhook/gpuhook/tests/assets"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

// mainJob checks all that a GPU container gets, and prints the library that it loads.
var mainJob = simhost.OpenScript("/dev/nvidia2") + "\n" + simhost.OpenScript("/dev/nvidia3") + "\n" + loaded("libcuda.so.1") + `
test -s /usr/local/include/nvtx3/nvToolsExt.h; command -v nvidia-smi >/dev/null; touch ~/.cache/torch/kernels/k
test "$(stat -c %u /etc/ld.so.cache)" = 0`

func TestEveryStageAndKindOfRoot(t *testing.T) {
	t.Parallel()
	kinds := map[string]simhost.BundleOptions{
		"plain":                    {},
		"read-only root":           {ReadOnlyRoot: true},
		"read-only mount":          {ReadOnlyMount: true},
		"user namespace":           {UserNamespace: true},
		"read-only user namespace": {UserNamespace: true, ReadOnlyRoot: true},
		"rootless":                 {Rootless: true},
	}
	var vias []simhost.Via
	for _, runtime := range []simhost.Runtime{simhost.Runc, simhost.RuncCurrent, simhost.Crun} {
		for _, door := range []simhost.Door{simhost.Prestart, simhost.CreateRuntime, simhost.CreateContainer, simhost.Shim} {
			vias = append(vias, simhost.Via{Door: door, Runtime: runtime})
		}
	}
	for name, options := range kinds {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			options.Env = []string{gpu0, allCaches}
			h := simtest.New(t, simhost.Options{})
			simtest.Each(t, vias, func(t *testing.T, via simhost.Via) {
				b := h.With(t).NewBundle(options)
				dir := ourLibs
				if options.ReadOnlyMount {
					dir = "/dev/gpuhook/lib64"
					// As in Debian's images, these exist and are empty.
					h.With(t).Sh("cd " + b.Rootfs + "; mkdir -p usr/local/include usr/local/sbin root; rm -f root/.[a-z]*; echo root:x:0:0::/root:/bin/sh >etc/passwd")
				}
				inside := via.Door == simhost.CreateContainer
				switch {
				case options.Rootless && !inside && via.Door != simhost.Shim:
					refused(t, b, via, "register the hook as createContainer")
				case inside && options.UserNamespace, inside && options.ReadOnlyRoot && via.Runtime == simhost.Crun:
					refused(t, b, via, "register the hook as createRuntime")
				default:
					equal(t, "main job", b.Sh(via, mainJob), "allowed\nmissing\n"+hostLibrary(t, dir, "libcuda"))
				}
			})
		})
	}
}

func TestOtherGPUsStayDeniedAfterMknod(t *testing.T) {
	t.Parallel()
	script := "mknod /dev/a c 195 2; mknod /dev/b c 195 3; mknod /dev/c c 195 0\n"
	for _, node := range []string{"/dev/a", "/dev/b", "/dev/c"} {
		script += simhost.OpenScript(node) + "\n"
	}
	simtest.Each(t, []simhost.Cgroups{simhost.V1, simhost.V2}, func(t *testing.T, cgroups simhost.Cgroups) {
		h := simtest.New(t, simhost.Options{Cgroups: cgroups})
		for _, via := range simtest.Doors() {
			equal(t, fmt.Sprint(via), h.NewBundle(env(gpu0)).Sh(via, script), "allowed\ndenied\ndenied")
		}
	})
}

func TestContainerThatAsksForNothingIsUntouched(t *testing.T) {
	t.Parallel()
	const script = `awk '{print $2, $3}' /proc/mounts | sort; ls /dev; env | grep -v ^HOSTNAME= | sort`
	// Neither a broken driver nor broken settings may matter.
	h := simtest.New(t, simhost.Options{Driver: simhost.RealNVML})
	h.WriteConfig("[request\n")
	simtest.Each(t, simtest.Doors(), func(t *testing.T, via simhost.Via) {
		h := h.With(t)
		for _, variables := range [][]string{nil, {"NVIDIA_VISIBLE_DEVICES="}, cudaImageEnv("NVIDIA_VISIBLE_DEVICES=void")} {
			control, b := h.NewBundle(env(variables...)), h.NewBundle(env(variables...))
			want := control.Sh(simhost.Via{Door: simhost.Plain, Runtime: via.Runtime}, script)
			equal(t, "inside", b.Sh(via, script), strings.TrimSpace(want))
			if !slices.Equal(b.Changes(), control.Changes()) {
				t.Errorf("layer has %v, want %v", b.Changes(), control.Changes())
			}
			if config := h.ReadFile(b.Dir + "/config.json"); via.Door == simhost.Shim && strings.Contains(config, "gpuhook") {
				t.Errorf("config.json was edited: %s", config)
			}
		}
		equal(t, "state and syslog", h.Sh("ls -d /run/gpuhook 2>/dev/null || true")+h.Syslog(), "")
	})
}

func TestNothingIsLeftBehind(t *testing.T) {
	t.Parallel()
	simtest.Each(t, simtest.Doors(), func(t *testing.T, via simhost.Via) {
		h := simtest.New(t, simhost.Options{})
		b := h.NewBundle(simhost.BundleOptions{UID: 12345, Env: []string{gpu0, "NVIDIA_DRIVER_CAPABILITIES=all"}})
		// With this, any mount that could reach the host does.
		b.Spec.Linux.RootfsPropagation = "rshared"
		h.Sh("mount --make-rshared /")
		const listMounts = "cut -d' ' -f5 /proc/self/mountinfo | sort"
		before := h.Sh(listMounts)
		b.Start(via, "sleep", "600")
		equal(t, "our mounts on the host", h.Sh("grep -E 'tmpfs gpuhook|"+b.Rootfs+"/' /proc/self/mountinfo || true"), "")
		simtest.Check(t, b.Call(via, "delete", "--force", b.ID).Err())
		equal(t, "mounts", h.Sh(listMounts), strings.TrimSpace(before))

		// Of the driver, only links stay. TestLinksOfAnOlderDriverAreRemoved is about those with its version in their name.
		files := h.Sh("cd " + b.Layer + "; find . ! -type d ! -type l ! -path './usr/local/include/nvtx3/*' | sort; find . ! -type l -name '*535.*'")
		equal(t, "files in the layer", files, "./etc/ld.so.cache\n./etc/ld.so.conf.d/0-gpuhook.conf")
		h.Sh("diff -r /usr/local/cuda/include/nvtx3 " + b.Layer + "/usr/local/include/nvtx3")
	})
}

func TestRestartChangesNothingMore(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	simtest.Each(t, simtest.Doors(), func(t *testing.T, via simhost.Via) {
		h := h.With(t)
		b := h.NewBundle(env(gpu0, allCaches))
		snapshot := "cd " + b.Layer + "; find . | sort; md5sum etc/ld.so.cache"
		first, layer := b.Sh(via, mainJob), h.Sh(snapshot)
		equal(t, "second start", b.Sh(via, mainJob), strings.TrimSpace(first))
		equal(t, "layer", h.Sh(snapshot), strings.TrimSpace(layer))
		warned(t, b, via)
	})
}

func TestTwoHookEntriesPrepareOnce(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	simtest.Each(t, simtest.Doors(), func(t *testing.T, via simhost.Via) {
		b := h.With(t).NewBundle(env("NVIDIA_VISIBLE_DEVICES=all"))
		b.Spec.Hooks = &specs.Hooks{}
		for _, id := range []string{"0", "2"} {
			b.Spec.Hooks.CreateRuntime = append(b.Spec.Hooks.CreateRuntime, specs.Hook{
				Path: simhost.BinDir + "/gpuhook-prestart", Args: []string{"gpuhook-prestart", "createRuntime", "--grant=" + id}, Env: []string{"A=1"},
			})
		}
		// An image's file must not pass for our mark.
		h.With(t).Sh("mkdir -p " + b.Rootfs + "/usr/local/gpuhook; echo {} >" + b.Rootfs + "/usr/local/gpuhook/report.json")
		got := b.Sh(via, listNodes+"; awk '{print $2}' /proc/mounts | grep -E 'nvidia|gpuhook' | sort | uniq -d; grep -c ^gpuhook /proc/mounts")
		equal(t, "nodes, repeated mounts, our tmpfs", got, "nvidia-uvm nvidia-uvm-tools nvidia0 nvidia2 nvidiactl\n2")
	})
}

func TestHookRefusesWhatWouldReachTheHost(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	t.Run("wrong stage", func(t *testing.T) {
		for list, argument := range map[string]string{"createRuntime": "createContainer", "createContainer": "prestart"} {
			b := h.With(t).NewBundle(env(gpu0))
			entry := []specs.Hook{{Path: simhost.BinDir + "/gpuhook-prestart", Args: []string{"gpuhook-prestart", argument}, Env: []string{"A=1"}}}
			b.Spec.Hooks = &specs.Hooks{CreateRuntime: entry}
			if list == "createContainer" {
				b.Spec.Hooks = &specs.Hooks{CreateContainer: entry}
			}
			refused(t, b, plain, "registered under hooks."+list)
		}
	})
	t.Run("no mount namespace", func(t *testing.T) {
		b := h.With(t).NewBundle(simhost.BundleOptions{Image: assets.BusyboxImage, Env: []string{gpu0}})
		b.Spec.Linux.Namespaces = b.Spec.Linux.Namespaces[1:]
		b.Spec.Linux.MaskedPaths, b.Spec.Linux.ReadonlyPaths, b.Spec.Mounts = nil, nil, b.Spec.Mounts[:1]
		refused(t, b, viaHook, "no mount namespace of its own")
	})
}
