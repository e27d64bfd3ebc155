package compat

import (
	"fmt"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/gpuhook/gpuhook/tests/simgpu"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

func TestEveryNameHasAVersion(t *testing.T) {
	t.Parallel()
	h := newHost(t, simhost.Options{}, nil)
	version := strings.TrimPrefix(h.Sh("gpuhook --version"), "gpuhook")
	for _, line := range []string{
		"nvidia-ctk --version", "nvidia-container-cli --version", "nvidia-container-cli -V", "nvidia-cdi-hook --version", "nvidia-container-runtime-hook -version",
	} {
		h.contains(h.Sh(line), "gpuhook", version)
	}
	h.contains(h.Sh("nvidia-container-runtime --version"), "runc version")
}

func TestRuntimeHookName(t *testing.T) {
	t.Parallel()
	h := newHost(t, simhost.Options{}, nil)
	h.WriteFile("/srv/toolkit.toml", `supported-driver-capabilities = "utility"`, 0o644)
	entry := func(args ...string) []specs.Hook {
		return []specs.Hook{{Path: simhost.BinDir + "/nvidia-container-runtime-hook", Args: append([]string{"nvidia-container-runtime-hook"}, args...)}}
	}
	b := h.bundle("NVIDIA_VISIBLE_DEVICES=1")
	b.Spec.Hooks = &specs.Hooks{
		Prestart:  entry("-debug", "-config", "/srv/toolkit.toml", "prestart"),
		Poststart: entry("poststart"), Poststop: entry("poststop"),
	}
	r := b.Run(crun, "sh", "-c", usableGPUs+capabilities)
	h.equal("the container", r.Stdout, "nvidia3\nutility")
	h.contains(r.HookStderr, "gpuhook: debug: steps:")
	h.Sh("nvidia-container-runtime-hook poststart </dev/null")
	if r := h.run("nvidia-container-runtime-hook"); r.ExitCode != 2 {
		t.Errorf("want bad usage, got %s", r)
	}
}

// callCLI registers the hook as ctr does, whose own "oci-hook" fills in the process and the root.
func callCLI(b *simtest.Bundle, line string) *simtest.Bundle {
	script := `pid=$(sed -n 's/.*"pid": *\([0-9]*\).*/\1/p'); ` + strings.ReplaceAll(line, "CLI", "exec "+simhost.BinDir+"/nvidia-container-cli") + " --pid=$pid " + b.Rootfs
	b.Spec.Hooks = &specs.Hooks{CreateRuntime: []specs.Hook{{Path: "/bin/sh", Args: []string{"sh", "-c", script}, Env: []string{"PATH=/usr/bin:/bin"}}}}
	return b
}

func TestContainerCLIConfigure(t *testing.T) {
	t.Parallel()
	h := newHost(t, simhost.Options{}, nil)
	const ctrFlags = " --compute --compat32 --graphics --utility --video --display"
	h.WriteConfig(`request.allowed-capabilities = ["compute", "utility", "video"]`)
	for line, want := range map[string]string{
		"CLI --load-kmods configure --device=0,2" + ctrFlags:                               "nvidia0 nvidia2\ncompute utility video",
		"CLI configure -d 1 --device=" + h.machine.GPUs[0].UUID + " -u -l @/sbin/ldconfig": "nvidia2 nvidia3\nutility",
		"cd /; CLI configure --device=all --video --require='cuda>=12.0'":                  "nvidia0 nvidia2 nvidia3\nvideo",
		"CLI configure --compute":                         "compute",
		"CLI configure --device=0 --utility --no-cgroups": "utility",
	} {
		for _, via := range runtimes {
			b := callCLI(h.bundle("NVIDIA_VISIBLE_DEVICES=all", "NVIDIA_DRIVER_CAPABILITIES=all"), line)
			h.equal(line, b.Sh(via, usableGPUs+capabilities), want)
		}
	}
	for line, want := range map[string]string{
		"CLI configure --device=0 --require='cuda>=99'":     "unsatisfied condition",
		"CLI configure --device=9":                          "unknown device",
		"CLI configure --device=0 --graphics":               "not allowed",
		"CLI configure --device=0 --mig-config=all":         "privileged",
		"CLI --root=/srv configure --device=0":              "root /srv",
		"CLI configure --device=0 --no-devbind":             "--no-devbind is not supported",
		"CLI configure --device=0 --cuda-compat-mode=mount": "is not supported",
		"CLI --user=1:1 configure --device=0":               "--user is not supported",
		"chown 2000 config.json; CLI configure --device=0":  "only this user can write",
	} {
		h.fails(callCLI(h.bundle(), line).Run(runc, "echo", "started"), want)
	}

	// Neither the working folder nor the image can supply another container's spec.
	b, other := h.bundle(), h.bundle()
	simtest.Check(t, other.WriteSpec(runc))
	h.WriteFile(b.Rootfs+"/config.json", `{"root": {"path": "."}}`, 0o644)
	for dir, want := range map[string]string{other.Dir: "another container's", b.Rootfs: "inside the image"} {
		h.fails(h.Run(simhost.Cmd{Dir: dir, Args: []string{"nvidia-container-cli", "configure", "--device=0", b.Rootfs}}), want, "Only OCI containers")
	}
}

func TestContainerCLIInfoAndList(t *testing.T) {
	t.Parallel()
	h := newHost(t, simhost.Options{}, func(m *simgpu.Machine) {
		m.GPUs = m.GPUs[:1]
		m.GPUs[0].Name, m.GPUs[0].Brand, m.GPUs[0].PCIAddress, m.GPUs[0].ComputeCapability = "Tesla T4", 14, "0000:3b:00.0", "7.5"
	})
	version, uuid := h.machine.DriverVersion, h.machine.GPUs[0].UUID
	h.equal("info", h.Sh("nvidia-container-cli -k info"), fmt.Sprintf(`NVRM version:   %s
CUDA version:   12.2

Device Index:   0
Device Minor:   2
Model:          Tesla T4
Brand:          Nvidia
GPU UUID:       %s
Bus Location:   00000000:3b:00.0
Architecture:   7.5`, version, uuid))
	h.equal("CSV", h.Sh("nvidia-container-cli info --csv"), fmt.Sprintf(`NVRM version,CUDA version
%s,12.2

Device Index,Device Minor,Model,Brand,GPU UUID,Bus Location,Architecture
0,2,Tesla T4,Nvidia,%s,00000000:3b:00.0,7.5`, version, uuid))

	libcuda := simhost.DriverDir + "/libcuda.so." + version + "\n"
	h.contains(h.Sh("nvidia-container-cli -k list | xargs ls -d"), "/dev/nvidiactl\n", "/dev/nvidia2\n", "/nvidia-smi\n", libcuda, "/gsp_", "i386")
	h.equal("libraries alone", h.Sh(`nvidia-container-cli list --libraries | grep -e /libcuda.so -e i386 -e ^/dev -e nvidia-smi -e gsp_`), strings.TrimSpace(libcuda))
}

func TestCtkRuntimeConfigure(t *testing.T) {
	t.Parallel()
	h := newHost(t, simhost.Options{}, nil)
	h.contains(h.Sh("nvidia-ctk runtime configure --dry-run; test ! -e /etc/docker/daemon.json"), `"nvidia"`)
	h.Sh("nvidia-ctk runtime configure --runtime=docker --nvidia-set-as-default --enable-cdi")
	h.equal("daemon.json", h.Sh(`tr -d ' \t\n' </etc/docker/daemon.json`),
		`{"runtimes":{"nvidia":{"path":"nvidia-container-runtime"}},"default-runtime":"nvidia","features":{"cdi":true}}`)
	h.Sh("nvidia-ctk runtime configure --runtime containerd --config /srv/containerd.toml --nvidia-runtime-name gpu")
	h.contains(h.ReadFile("/srv/containerd.toml"), "runtimes.gpu", `"/usr/local/bin/nvidia-container-runtime"`)
	// A hook file would give every GPU to CUDA images under the other handlers too.
	h.Sh("nvidia-ctk runtime configure --runtime crio")
	h.equal("CRI-O's files", h.Sh("grep -Rs -e nvidia-container -e gpuhook -e hooks_dir /etc/crio /etc/containers/oci | tr -d ' '"),
		`/etc/crio/crio.conf.d/99-gpuhook.conf:runtime_path="/usr/local/bin/nvidia-container-runtime"`)

	for _, line := range []string{
		"runtime configure --config-mode=oci-hook", "runtime configure --config-source=command", "runtime configure --executable-path=/x",
		"config --set a=b --in-place", "system create-dev-char-symlinks --create-all", "cdi transform root --from /a --to /b",
		"cdi generate --mode=management", "cdi generate --vendor=example.com", "cdi generate --driver-root=/srv", "cdi generate --disable-hook=all",
	} {
		h.fails(h.run("nvidia-ctk "+line), "is not supported by gpuhook")
	}
}
