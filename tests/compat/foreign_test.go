package compat

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	cdispec "tags.cncf.io/container-device-interface/specs-go"

	"github.com/gpuhook/gpuhook/tests/assets"
	"github.com/gpuhook/gpuhook/tests/simgpu"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

const compatDir = "/usr/local/cuda/compat"

// A foreignSpec has the shape of the toolkit's and the device plugin's specs.
type foreignSpec struct {
	kind string
	// dir is where the libraries are mounted, and program the start of each hook's arguments.
	dir, program string
	env          []string
}

var (
	toolkitSpec = foreignSpec{"nvidia.com/gpu", multiarch, "nvidia-cdi-hook", []string{"NVIDIA_CTK_DEBUG=false"}}
	// With no env, a hook gets the container's.
	pluginSpec = foreignSpec{"k8s.device-plugin.nvidia.com/gpu", "/usr/lib64/nvidia", "nvidia-ctk hook", nil}
)

func (f foreignSpec) String() string { return f.program }

func (f foreignSpec) usualHooks() []string {
	return []string{
		"create-symlinks --link libcuda.so.1::" + f.dir + "/libcuda.so --link libcuda.so.VERSION::" + f.dir + "/libcuda.so.1",
		"enable-cuda-compat --host-driver-version=VERSION",
		"update-ldcache --ldconfig-path /sbin/ldconfig --folder " + f.dir,
	}
}

// write puts the spec on the host, and returns the start of its devices' names.
func (f foreignSpec) write(h *host, hooks ...string) string {
	h.t.Helper()
	version := h.machine.DriverVersion
	edits := cdispec.ContainerEdits{Env: []string{"NVIDIA_VISIBLE_DEVICES=void"}, DeviceNodes: []*cdispec.DeviceNode{{Path: "/dev/nvidiactl"}}}
	for _, name := range []string{"libcuda", "libnvidia-ml", "libnvidia-ptxjitcompiler", "libnvcuvid"} {
		name += ".so." + version
		edits.Mounts = append(edits.Mounts, &cdispec.Mount{
			HostPath: simhost.DriverDir + "/" + name, ContainerPath: f.dir + "/" + name, Options: []string{"ro", "nosuid", "nodev", "rbind", "rprivate"},
		})
	}
	for _, line := range hooks {
		args := strings.Fields(f.program + " " + strings.ReplaceAll(line, "VERSION", version))
		edits.Hooks = append(edits.Hooks, &cdispec.Hook{HookName: "createContainer", Path: simhost.BinDir + "/" + args[0], Args: args, Env: f.env})
	}
	s := cdispec.Spec{Version: "0.5.0", Kind: f.kind, ContainerEdits: edits}
	for name, node := range map[string]string{"0": "/dev/nvidia2", "1": "/dev/nvidia3"} {
		s.Devices = append(s.Devices, cdispec.Device{Name: name, ContainerEdits: cdispec.ContainerEdits{DeviceNodes: []*cdispec.DeviceNode{{Path: node}}}})
	}
	data, err := json.Marshal(s)
	simtest.Check(h.t, err)
	h.WriteFile("/var/run/cdi/other.json", string(data), 0o644)
	return f.kind + "="
}

func (f foreignSpec) hostFiles(h *host, stems ...string) string {
	return f.dir + "/" + strings.Join(stems, ".so."+h.machine.DriverVersion+"\n"+f.dir+"/") + ".so." + h.machine.DriverVersion
}

func TestForeignSpecFindsTheDriver(t *testing.T) {
	t.Parallel()
	simtest.Each(t, []foreignSpec{toolkitSpec, pluginSpec}, func(t *testing.T, f foreignSpec) {
		h := newHost(t, simhost.Options{}, nil)
		device := f.write(h, f.usualHooks()...) + "0"
		want := f.hostFiles(h, "libcuda", "libcuda", "libnvidia-ml", "libnvcuvid") + "\n1\nnvidia2"
		script := loaded("libcuda.so.1", "libcuda.so", "libnvidia-ml.so.1", "libnvcuvid.so.1") + "ldconfig -p | grep -c 'libc.so.6 '\n" + usableGPUs
		for _, c := range []struct {
			name string
			via  simhost.Via
			o    simhost.BundleOptions
		}{
			{"runc", runc, simhost.BundleOptions{}},
			{"crun", crun, simhost.BundleOptions{UID: 1000}},
			{"the shim", viaShim, simhost.BundleOptions{Env: []string{"GPUHOOK_NVTX=on", "NVIDIA_VISIBLE_DEVICES=all"}}},
			{"read-only under runc", runc, simhost.BundleOptions{ReadOnlyRoot: true}},
			{"read-only under crun", crun, simhost.BundleOptions{ReadOnlyRoot: true}},
			{"a user namespace", runc, simhost.BundleOptions{UserNamespace: true}},
			{"a user namespace under crun", crun, simhost.BundleOptions{UserNamespace: true}},
			{"rootless under crun", crun, simhost.BundleOptions{Rootless: true}},
			{"rootless", runc, simhost.BundleOptions{Rootless: true}},
		} {
			b := h.inject(h.NewBundle(c.o), device)
			// The CDI module asks for id-mapped mounts there, which older runtimes lack.
			for i := range b.Spec.Mounts {
				b.Spec.Mounts[i].Options = slices.DeleteFunc(b.Spec.Mounts[i].Options, func(o string) bool { return strings.HasSuffix(o, "idmap") })
			}
			h.equal(c.name, b.Sh(c.via, script), want)
			h.equal(c.name+", restarted", b.Sh(c.via, script), want)
		}

		// The image has an old driver of its own in the cache, and an empty leftover of another.
		b := h.inject(h.bundle(), device)
		h.Sh("cd " + b.Rootfs + "; mkdir -p opt/old ." + f.dir + "; cp " + simhost.DriverDir + "/libnvidia-ml.so." + h.machine.DriverVersion + " opt/old/libnvidia-ml.so.1\n" +
			"echo /opt/old >etc/ld.so.conf.d/old.conf; ldconfig -r .; : >." + f.dir + "/libcuda.so.999.1; ln -s libcuda.so.999.1 ." + f.dir + "/libnvcuvid.so.1")
		h.equal("over an old driver", b.Sh(runc, script), want)
	})
}

// The real compat libraries are 575.57.08, and support branch 535 and the data-centre brands.
func TestRightLibcudaWinsThroughAForeignSpec(t *testing.T) {
	t.Parallel()
	simtest.Each(t, []foreignSpec{toolkitSpec, pluginSpec}, func(t *testing.T, f foreignSpec) {
		const geforce = 5
		h := newHost(t, simhost.Options{}, func(m *simgpu.Machine) { m.GPUs[1].Brand = geforce })
		image := h.bundle()
		// As some images do, this one lists the folder for ldconfig too.
		h.Sh("cd " + image.Rootfs + "; mkdir -p ." + compatDir + "; from=" + simtest.AssetDir(t, assets.CUDACompat) + "/cuda-compat\n" +
			"cp -a $from/libcuda.so* $from/libnvidia-ptxjit* ." + compatDir + "; echo " + compatDir + " >etc/ld.so.conf.d/000_cuda.conf; ldconfig -X -r .")
		plain, err := json.Marshal(image.Spec)
		simtest.Check(t, err)

		usual := f.usualHooks()
		reversed := []string{usual[2], usual[1], usual[0]}
		libcuda := compatDir + "/libcuda.so.575.57.08\n"
		compat := libcuda + libcuda + compatDir + "/libnvidia-ptxjitcompiler.so.575.57.08\n" + f.hostFiles(h, "libnvidia-ml")
		hosts := f.hostFiles(h, "libcuda", "libcuda", "libnvidia-ptxjitcompiler", "libnvidia-ml")
		script := loaded("libcuda.so.1", "libcuda.so", "libnvidia-ptxjitcompiler.so.1", "libnvidia-ml.so.1")
		// All starts share one layer, so each must undo what the last one decided.
		for i, c := range []struct {
			name, device, settings, want string
			hooks                        []string
		}{
			{"fits", "0", "", compat, usual},
			{"a GeForce card", "1", "", hosts, usual},
			{"fits, hooks reversed", "0", "", compat, reversed},
			{"a GeForce card, hooks reversed", "1", "", hosts, reversed},
			{"fits, the compat hook last", "0", "", compat, []string{usual[0], usual[2], usual[1]}},
			{"no compat hook", "0", "", hosts, []string{usual[0], usual[2]}},
			{"switched off", "0", "driver.forward-compat = false", hosts, usual},
		} {
			h.WriteConfig(c.settings)
			image.Spec = &specs.Spec{}
			simtest.Check(t, json.Unmarshal(plain, image.Spec))
			h.inject(image, f.write(h, c.hooks...)+c.device)
			again := "export LD_LIBRARY_PATH=" + f.dir + "\n" + script
			if c.want == compat {
				again += "unset LD_LIBRARY_PATH; ldconfig -X\n"
			}
			h.equal(c.name, image.Sh(runtimes[i/2%2], script+again+script), strings.Join([]string{c.want, c.want, c.want}, "\n"))
		}
	})
}

// nvidia-cdi-hook is a link to the hook, or to the CLI where an earlier release
// made it. Either way its calls and those of nvidia-ctk decide on the loader together.
func TestBothHookNamesInOneContainer(t *testing.T) {
	t.Parallel()
	h := newHost(t, simhost.Options{}, nil)
	f := toolkitSpec
	f.env = nil // The hooks get the image's environment.
	device := f.write(h, f.usualHooks()...) + "0"
	for _, program := range []string{"gpuhook-prestart", "gpuhook"} {
		h.Sh("ln -sf " + program + " " + simhost.BinDir + "/nvidia-cdi-hook")
		h.contains(h.Sh("nvidia-cdi-hook --help"), "create-symlinks")
		b := h.inject(h.bundle("XDG_CONFIG_HOME=.", "NVIDIA_CTK_CONFIG_FILE_PATH=/missing"), device)
		h.Sh("cd " + b.Rootfs + "; mkdir -p ." + compatDir + "; cp -a " + simtest.AssetDir(t, assets.CUDACompat) + "/cuda-compat/libcuda.so* ." + compatDir)
		b.Spec.Hooks.CreateContainer[1] = specs.Hook{Path: simhost.BinDir + "/nvidia-ctk", Args: []string{"nvidia-ctk", "hook", "enable-cuda-compat"}}
		h.equal(program, b.Sh(runc, loaded("libcuda.so.1", "libnvidia-ml.so.1")), compatDir+"/libcuda.so.575.57.08\n"+f.hostFiles(h, "libnvidia-ml"))
	}
}

func TestForeignSpecMountsAFolder(t *testing.T) {
	t.Parallel()
	h := newHost(t, simhost.Options{}, nil)
	b := h.inject(h.bundle(), toolkitSpec.write(h, "update-ldcache --folder "+multiarch+",/opt/lib32")+"0")
	// The folder is read-only, and holds a 32-bit library with no link for its soname.
	name := "libcuda.so." + h.machine.DriverVersion
	h.Sh("mkdir -p /srv/lib32; cp /usr/lib/i386-linux-gnu/nvidia/current/" + name + " /srv/lib32")
	b.Spec.Mounts = append(b.Spec.Mounts, specs.Mount{Type: "bind", Source: "/srv/lib32", Destination: "/opt/lib32", Options: []string{"rbind", "ro"}})
	h.equal("the cache", b.Sh(runc, `ldconfig -p | grep 'libcuda.so.1 ' | tr -d '\t'`),
		"libcuda.so.1 (libc6,x86-64) => "+multiarch+"/libcuda.so.1\nlibcuda.so.1 (libc6) => /opt/lib32/"+name)
}

func TestForeignSpecDoesWithoutASonameLink(t *testing.T) {
	t.Parallel()
	h := newHost(t, simhost.Options{}, nil)
	f := foreignSpec{"nvidia.com/gpu", multiarch, "nvidia-ctk hook", []string{"LC_ALL=C"}}
	device := f.write(h, f.usualHooks()...) + "0"
	version := h.machine.DriverVersion

	b := h.inject(h.bundle(), device)
	h.Sh(": >/tmp/empty")
	b.Spec.Mounts = append(b.Spec.Mounts, specs.Mount{Type: "bind", Source: "/tmp/empty", Destination: multiarch + "/libnvcuvid.so.1", Options: []string{"bind"}})
	h.contains(b.Sh(runc, "ldconfig -p"), multiarch+"/libnvcuvid.so."+version)

	// The directory belongs to the host's root, whom the container lacks. So the mount points must be there.
	b = h.inject(h.NewBundle(simhost.BundleOptions{ReadOnlyRoot: true, UserNamespace: true}), device)
	for i := range b.Spec.Mounts {
		b.Spec.Mounts[i].Options = slices.DeleteFunc(b.Spec.Mounts[i].Options, func(o string) bool { return strings.HasSuffix(o, "idmap") })
	}
	h.Sh("cd " + b.Rootfs + multiarch + "; for l in libcuda libnvidia-ml libnvidia-ptxjitcompiler libnvcuvid; do : >$l.so." + version + "; done; chown 0:0 .")
	h.equal("libcuda", b.Sh(runc, loaded("libcuda.so.1")), f.hostFiles(h, "libcuda"))
}

func TestOtherForeignHooks(t *testing.T) {
	t.Parallel()
	h := newHost(t, simhost.Options{}, func(m *simgpu.Machine) { m.ModifyDeviceFiles = true })
	kind := toolkitSpec.write(h, "create-symlinks --link ../card1::/dev/dri/by-path/card", "chmod --mode 750 --path /dev/dri --path /missing",
		"disable-device-node-modification", "update-application-profile", "--debug of-the-future --with flags")
	simtest.Each(t, runtimes, func(t *testing.T, via simhost.Via) {
		h := h.with(t)
		b := h.inject(h.bundle(), kind+"0", kind+"1")
		// No module serves a container's own /proc here, so an earlier hook puts the folder there.
		b.Spec.Hooks.CreateRuntime = []specs.Hook{{Path: "/bin/sh", Env: []string{"PATH=/usr/bin:/bin"}, Args: []string{
			"sh", "-ec", `pid=$(sed -n 's/.*"pid": *\([0-9]*\).*/\1/p'); d=` + b.Rootfs + `/proc/driver
			nsenter -m -t $pid sh -ec "mount -t tmpfs tmpfs $d; cp -r /proc/driver/nvidia $d"`,
		}}}
		h.equal("inside", b.Sh(via, `readlink /dev/dri/by-path/card; stat -c %a /dev/dri; grep -o '0x[0-9a-f]*' /etc/nvidia/nvidia-application-profiles-rc.d/*
			cd /proc/driver/nvidia; grep ^ModifyDeviceFiles params; (echo x >params) 2>/dev/null || echo read-only; ls gpus | wc -l`),
			"../card1\n750\n0xc\nModifyDeviceFiles: 0\nread-only\n3")
		h.contains(h.Syslog(), `the hook "of-the-future", which gpuhook does not know`)
	})
}

func TestForeignHooksStayInsideTheImage(t *testing.T) {
	t.Parallel()
	h := newHost(t, simhost.Options{}, nil)
	f := pluginSpec
	device := f.write(h, append(f.usualHooks(), "create-symlinks --link x::/out/link --link x::/in/link", "chmod --mode 777 --path /out --path /in", "update-application-profile")...) + "0"
	const outside = "cd /srv; find host volume -printf '%p %m\n'"
	before := h.Sh("mkdir -p /srv/host /srv/volume; " + outside)
	b := h.inject(h.bundle("XDG_CONFIG_HOME=.", "NVIDIA_CTK_CONFIG_FILE_PATH=/missing", "LD_PRELOAD=libnvidia-ml.so.1"), device)
	b.Spec.Mounts = append(b.Spec.Mounts, specs.Mount{Type: "bind", Source: "/srv/volume", Destination: "/in", Options: []string{"rbind"}})
	h.Sh("cd " + b.Rootfs + "; ln -s /srv/host out; ln -s /in etc/nvidia; ln -sf /srv/host/cache etc/ld.so.cache; rm -r etc/ld.so.conf.d; ln -s /in etc/ld.so.conf.d")
	h.equal("libcuda", b.Sh(runc, loaded("libcuda.so.1")), f.hostFiles(h, "libcuda"))
	h.equal("the host and the volume", h.Sh(outside), strings.TrimSpace(before))
}

func TestBadForeignHooksAreRefused(t *testing.T) {
	t.Parallel()
	h := newHost(t, simhost.Options{}, nil)
	for line, want := range map[string]string{
		"create-symlinks --link a":         "is not TARGET::LINK",
		"create-symlinks --csv-filename a": "does not support it",
		"chmod --path /dev":                "not an octal number",
		"chmod --mode 4755 --path /dev":    "not an octal number",
	} {
		h.fails(h.inject(h.bundle(), toolkitSpec.write(h, line)+"0").Run(runc, "true"), want)
	}
	b := h.inject(h.bundle(), toolkitSpec.write(h, "update-application-profile")+"0")
	b.Spec.Hooks = &specs.Hooks{CreateRuntime: b.Spec.Hooks.CreateContainer}
	h.fails(b.Run(runc, "true"), "only as a createContainer hook")

	b = h.inject(h.bundle(), pluginSpec.write(h, pluginSpec.usualHooks()...)+"0")
	h.WriteFile(b.Rootfs+"/etc/ld.so.cache", "damaged", 0o644)
	h.fails(b.Run(crun, "true"), "the loader cannot be told of the driver", "/etc/ld.so.cache")
}
