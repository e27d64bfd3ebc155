package explain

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

func TestThePlanIsWhatTheContainerGets(t *testing.T) {
	t.Parallel()
	m := simtest.DefaultMachine(t)
	m.GPUs[2] = m.GPUs[2].WithMIG(2)
	h := simtest.New(t, simhost.Options{Machine: &m})
	b := newBundle(t, h, simhost.BundleOptions{Env: []string{"NVIDIA_VISIBLE_DEVICES=1,2:1", "NVIDIA_REQUIRE_CUDA=cuda>=12.0"}, UID: 1234})
	a := askBundle(t, h, b, viaShim).has().says("through the shim: gets 2 GPUs", "devices 1,2:1 from NVIDIA_VISIBLE_DEVICES",
		"capabilities compute,utility default", "requires cuda>=12.0 from NVIDIA_REQUIRE_CUDA", "1 3 "+m.GPUs[1].UUID, m.GPUs[2].MIG[1].UUID,
		"/dev/nvidia3 195:3 GPU 1", "Programs in /.gpuhook/bin nvidia-smi for utility nvidia-debugdump", "NVTX headers /usr/local/include/nvtx3", "Skipped",
		"caches needed default", "/usr/local/nvidia/... where CUDA images look for the driver /usr/lib/")
	if want := fmt.Sprintf("[{1 3 %s []} {2 0 %s [%s]}]", m.GPUs[1].UUID, m.GPUs[2].UUID, m.GPUs[2].MIG[1].UUID); fmt.Sprint(a.GPUs) != want {
		t.Errorf("got the GPUs %v, want %s", a.GPUs, want)
	}

	var script, planned, reasons []string
	for _, f := range a.Files {
		planned, reasons = append(planned, f.Path), append(reasons, f.Reason)
	}
	for _, n := range a.Nodes {
		planned, reasons = append(planned, n.Path), append(reasons, n.Reason)
	}
	for _, l := range a.Links {
		script, reasons = append(script, "test $(readlink "+l.Path+") = "+l.Target), append(reasons, l.Reason)
	}
	for _, c := range a.Caches {
		script, reasons = append(script, "touch "+c.Path+"/x"), append(reasons, c.Reason)
	}
	if slices.Contains(reasons, "") || len(a.Caches) == 0 || len(a.Links) == 0 || fmt.Sprint(a.Env) != "[USER=1234]" {
		t.Errorf("a reason, the caches, the links or USER are missing:\n%s", a.text)
	}
	got := strings.Fields(b.Sh(viaShim, strings.Join(script, "\n")+"\ntest $USER = 1234\n"+
		`cut -d' ' -f5 /proc/self/mountinfo | grep '^/.gpuhook/'; dirname $(ls /usr/local/include/nvtx3/nvToolsExt.h); find /dev -type c | grep nvidia`))
	slices.Sort(got)
	if slices.Sort(planned); !slices.Equal(got, planned) {
		t.Errorf("the container has\n%v\nbut the plan\n%v", got, planned)
	}

	// The shim has now edited the bundle.
	if !strings.Contains(h.ReadFile(b.Dir+"/config.json"), "--grant") {
		t.Fatal("the shim left no edit")
	}
	edited := ask(t, h, "--bundle", b.Dir).has().says("through the shim", "1,2:1 from NVIDIA_VISIBLE_DEVICES", "USER=1234")
	if unedited := askBundle(t, h, b, viaShim); edited.text != unedited.text {
		t.Errorf("with the shim's edits:\n%s\nwithout them:\n%s", edited.text, unedited.text)
	}
}

func TestNothingChanges(t *testing.T) {
	t.Parallel()
	m := simtest.DefaultMachine(t)
	m.UVMUnloaded = true
	h := simtest.New(t, simhost.Options{Machine: &m})
	h.WriteFile("/usr/sbin/modprobe", "#!/bin/sh\ntouch /run/modprobe-ran\n", 0o755)
	h.WriteConfig("cache.allow-shared = true")
	h.Sh("rm /dev/nvidia3; mkdir -p /var/lib")
	b := newBundle(t, h, env("NVIDIA_VISIBLE_DEVICES=all", "GPUHOOK_CACHE=shared:x", "NVIDIA_DRIVER_CAPABILITIES=all"))
	simtest.Check(t, b.WriteSpec(viaShim))
	state := func() string {
		return h.Sh("find /run /dev /tmp " + b.Dir + " /var/lib/gpuhook /var/cache/gpuhook ! -path '/dev/pts/*' -printf '%p %s %C@\\n' 2>&1 || true; cat /proc/self/mountinfo")
	}
	before := state()
	ask(t, h, "--bundle", b.Dir).says("a real start makes this node", "nvidia-uvm is not loaded", "shared")
	ask(t, h, "--rootfs", b.Rootfs, "-e", gpu0, "--user", "77")
	if after := state(); after != before {
		t.Errorf("before:\n%s\nafter:\n%s", before, after)
	}

	m.ModuleUnloaded = true
	h.SetMachine(m)
	before = state()
	ask(t, h, "--bundle", b.Dir).has("error:refused-driver", "note:unseen").says("sudo modprobe nvidia", "first tries to load the module")
	if after := state(); after != before {
		t.Errorf("with no module, before:\n%s\nafter:\n%s", before, after)
	}
}

func TestRefusalIsTheStartsOwn(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	h.WriteFile("/etc/other.toml", "[request]\nno-such-key = 1\n", 0o644)
	for name, c := range map[string]struct {
		options simhost.BundleOptions
		change  func(*specs.Spec)
		code    string
	}{
		"unknown GPU":   {options: env("NVIDIA_VISIBLE_DEVICES=7"), code: "device"},
		"newer CUDA":    {options: env(gpu0, "NVIDIA_REQUIRE_CUDA=cuda>=13.0"), code: "requirement"},
		"bad value":     {options: env("GPUHOOK_NVTX=maybe"), code: "request"},
		"foreign image": {options: simhost.BundleOptions{Env: []string{gpu0}, Image: assets.ARM64Image}, code: "image"},
		"wrong stage": {options: env(gpu0), code: "request", change: func(s *specs.Spec) {
			s.Hooks = &specs.Hooks{CreateContainer: []specs.Hook{{Path: "/bin/true", Args: []string{"gpuhook-prestart", "prestart"}}}}
		}},
		"the hook's own settings": {options: env(gpu0), code: "settings", change: func(s *specs.Spec) {
			s.Hooks = &specs.Hooks{CreateRuntime: []specs.Hook{
				{Path: simhost.BinDir + "/gpuhook-prestart", Args: []string{"gpuhook-prestart", "createRuntime", "--settings", "/etc/other.toml"}},
			}}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBundle(t, h, c.options)
			if c.change != nil {
				c.change(b.Spec)
			}
			a := askBundle(t, h, b, viaHook).has("error:refused-" + c.code).says("the start would be refused")
			r := b.Run(viaHook, "true")
			if !a.Refused || r.ExitCode == 0 || !strings.Contains(strings.ReplaceAll(r.Stderr, `\"`, `"`), a.Problems[0].Message) {
				t.Errorf("explain says\n%s\nbut the start: %s", a.text, r)
			}
		})
	}
}

func TestDiagnoses(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	const all, cuda = "NVIDIA_VISIBLE_DEVICES=all", "usr/local/cuda"
	cuda129 := "mkdir -p " + cuda + "/lib64; cp -rL " + simtest.AssetDir(t, assets.NVTX) + "/include " + cuda + "; "
	nvtxLibrary := "cp lib/x86_64-linux-gnu/libgcc_s.so.1 " + cuda + "/lib64/libnvToolsExt.so.1; "
	nvtxHeader := "cp " + cuda + "/include/nvtx3/nvToolsExt.h " + cuda + "/include; "
	tmpfs := func(dir, option string) []specs.Mount {
		return []specs.Mount{{Type: "tmpfs", Source: "tmpfs", Destination: dir, Options: []string{option}}}
	}
	for name, c := range map[string]struct {
		env         []string
		script, shm string
		mounts      []specs.Mount
		want, says  string
	}{
		"healthy":             {env: []string{all, "CUDA_VISIBLE_DEVICES=2,1,0"}, says: "gets 3 GPUs"},
		"every GPU hidden":    {env: []string{gpu0, "CUDA_VISIBLE_DEVICES=2"}, want: "warning:cuda-visible-devices", says: "hides every granted GPU, so cuInit will fail with CUDA_ERROR_NO_DEVICE: inside the container the only one is number 0;"},
		"all of three hidden": {env: []string{all, "CUDA_VISIBLE_DEVICES=3"}, want: "warning:cuda-visible-devices", says: "numbered from 0 to 2"},
		"some GPUs hidden":    {env: []string{all, "CUDA_VISIBLE_DEVICES=0,5,1"}, want: "note:cuda-visible-devices", says: "only 1 of the 3"},
		"shm, one GPU":        {env: []string{gpu0}, shm: "64m", want: "note:shm-small", says: "only 64MiB"},
		"shm, three GPUs":     {env: []string{all}, shm: "64m", want: "warning:shm-small", says: "--shm-size"},
		"shm, below default":  {env: []string{all}, shm: "8m", want: "note:shm-small", says: "only 8MiB"},
		"noexec cache":        {env: []string{gpu0, "TRITON_CACHE_DIR=/c/t"}, mounts: tmpfs("/c", "noexec"), want: "warning:cache-noexec", says: `"/c/t"`},
		"unwritable cache":    {env: []string{gpu0, "HF_HOME=/c/hf"}, mounts: tmpfs("/c", "ro"), want: "warning:cache-unwritable", says: `"/c/hf"`},
		"volume on the path":  {env: []string{gpu0, "LD_LIBRARY_PATH=/c/lib"}, mounts: tmpfs("/c", "rw"), want: "note:unseen", says: `"/c/lib"`},
		"musl": {
			env: []string{gpu0}, want: "warning:musl", says: "needs glibc",
			script: "rm -r lib64 bin/sh usr/bin/env bin/true; cp -L " + simtest.AssetDir(t, assets.Musl) + "/lib/x86_64-linux-musl/libc.so lib/ld-musl-x86_64.so.1",
		},
		"CUDA 12.8's NVTX": {env: []string{gpu0}, script: cuda129 + nvtxLibrary + nvtxHeader, says: "the image's own NVTX headers"},
		"no libnvToolsExt": {env: []string{gpu0}, script: cuda129 + nvtxHeader, want: "note:nvtx-library", says: "CUDA 12.9 removed and no header can replace"},
		"no plain header":  {env: []string{gpu0}, script: cuda129 + nvtxLibrary, want: "note:nvtx-header", says: "-I/usr/local/cuda/include/nvtx3"},

		"no compute":           {env: []string{gpu0, "NVIDIA_DRIVER_CAPABILITIES=utility"}, want: "note:no-compute", says: "its capabilities (utility) lack compute"},
		"video brings libcuda": {env: []string{gpu0, "NVIDIA_DRIVER_CAPABILITIES=video"}, says: "libcuda.so.1 " + ourLibs},

		"asks for nothing": {want: "note:no-request", says: "gets nothing note it asks for no GPU, as NVIDIA_VISIBLE_DEVICES is not set"},
		"void":             {env: []string{"NVIDIA_VISIBLE_DEVICES=void"}, want: "note:no-request", says: `="void" asks for no GPU`},
		"headers alone":    {env: []string{"GPUHOOK_NVTX=on"}, want: "note:no-request", says: "NVTX headers on from GPUHOOK_NVTX"},
		"a list that the host does not accept": {
			mounts: []specs.Mount{{Type: "bind", Source: "/dev/null", Destination: "/var/run/nvidia-container-devices/0"}},
			want:   "note:no-request", says: "its request is in mounts under /var/run/nvidia-container-devices",
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBundle(t, h, env(c.env...))
			h.With(t).Sh("cd " + b.Rootfs + "\n" + c.script)
			if b.Spec.Mounts = append(b.Spec.Mounts, c.mounts...); c.shm != "" {
				setShm(b, c.shm)
			}
			askBundle(t, h, b, viaShim).has(strings.Fields(c.want)...).says(c.says)
		})
	}

	t.Run("the hook alone sets no variable", func(t *testing.T) {
		b := newBundle(t, h, env(gpu0))
		b.Spec.Mounts = append(b.Spec.Mounts, tmpfs("/tmp", "noexec")...)
		a := askBundle(t, h, b, viaHook).has("warning:cache-noexec").says("with the hook alone")
		if report := b.Sh(viaHook, "cat /dev/gpuhook/report.json"); len(a.Env) > 0 || !strings.Contains(report, "cache-noexec") {
			t.Errorf("explain says\n%s\nand the report %s", a.text, report)
		}
		askBundle(t, h, b, viaHook, "--via", "shim").has().says("Variables that the shim adds TORCHINDUCTOR_CACHE_DIR=")
		askBundle(t, h, b, plain, "--via", "hook").has("warning:cache-noexec")
	})
}

func TestWhyThereIsNoGPU(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{Driver: simhost.NoDriver})
	b := newBundle(t, h, env(gpu0, "GPUHOOK_OPTIONAL=1"))
	askBundle(t, h, b, viaShim).has("warning:no-gpu").says("gets no GPU", "optional on from GPUHOOK_OPTIONAL", "libcuda.so.1 not found")
	b.Start(viaShim, "sleep", "600")
	ask(t, h, "--container", b.ID).has("warning:no-gpu").says("was given no GPU", "at its start: starting without a GPU")

	h.WriteConfig(`request.environment = "privileged"`)
	askBundle(t, h, newBundle(t, h, env(gpu0)), viaShim).has("warning:request-ignored", "note:no-request").says("gets nothing", `environment is "privileged"`)
}

func TestRootfs(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	b := h.NewBundle(simhost.BundleOptions{})
	// The link leads to the image's own file, and not to the host's.
	h.Sh("cd " + b.Rootfs + "; mkdir -p home/ada; chgrp 60 home/ada; chmod 775 home/ada; echo staff:x:60:ada >>etc/group\n" +
		"echo ada:x:1500:1500::/home/ada:/bin/sh >etc/shells; ln -sf /etc/shells etc/passwd")
	base := []string{"--rootfs", b.Rootfs, "-e", gpu0, "--shm-size", "1g"}
	if a := ask(t, h, append(base, "--user", "ada")...).has(); len(a.Caches) > 0 {
		t.Errorf("by default it gets %v", a.Caches)
	}
	for args, want := range map[string]string{
		"--user ada":              "/home/ada/.cache create /home/ada/.cache/torch/kernels create []",
		"--user 1500":             "/home/ada/.cache create /home/ada/.cache/torch/kernels create []",
		"--user ada:staff":        "/home/ada/.cache create /home/ada/.cache/torch/kernels create []",
		"--user ada:9":            "/home/ada/.triton create",
		"--user 4321":             "/.triton create [USER=4321]",
		"--user ada --read-only":  "/home/ada/.cache tmpfs",
		"-u ada -e HF_HOME=/a,b=": "/a,b= create",
	} {
		a := ask(t, h, append(base, strings.Fields(args+" -e GPUHOOK_CACHE=on")...)...).has()
		var got string
		for _, c := range a.Caches {
			got += c.Path + " " + c.Action + " "
		}
		if got += fmt.Sprint(a.Env); !strings.Contains(got, want) || strings.HasSuffix(want, "[]") && got != want {
			t.Errorf("%s: got %s, want %s", args, got, want)
		}
	}
	askAs(t, h, simhost.UserID, base...).has().says("gets 1 GPU")
	ask(t, h, base[:4]...).has("note:shm-small")

	simtest.Check(t, b.WriteSpec(plain))
	for args, want := range map[string]string{
		"trainer":                              `2 say what "trainer" is: put --container`,
		"--rootfs " + b.Dir:                    "1 it is an OCI bundle; use --bundle",
		"":                                     "2 give one of",
		"--pid 5 --bundle x":                   "2 give one of",
		"--bundle x -e A=b":                    "2 --env goes only with --rootfs",
		"--rootfs x -e A":                      `2 "A" is not KEY=VALUE`,
		"--rootfs x --via cdi":                 "2 neither shim nor hook",
		"--rootfs x --shm-size big":            "2 not a size",
		"--rootfs /none":                       "1 open rootfs /none: no such file",
		"--rootfs /etc/passwd":                 "1 not a directory",
		"--rootfs " + b.Rootfs + " -u tester":  `1 find user "tester" in the image`,
		"--bundle /tmp":                        "1 /tmp/config.json: no such file",
		"--pid 999999":                         "1 read process 999999: there is none",
		"--pid 1":                              "1 it is not in a container",
		"--container nobody":                   "1 no running container has that name or id",
		"--container \x1b[2J --container \x9b": `1 "\x9b"`,
	} {
		r := h.Run(simhost.Cmd{Args: append([]string{"gpuhook", "explain"}, strings.Fields(args)...)})
		if fmt.Sprint(r.ExitCode) != want[:1] || !strings.Contains(r.Stderr, want[2:]) || r.Stdout != "" {
			t.Errorf("want %s, got %s", want, r)
		}
	}
}

func TestOutputIsSafeForATerminal(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	// With the usual semicolon after the 0, the loader would see two directories.
	const hostile = "\x1b]0,x\a\u009b2J\r\u202e"
	dir := "/" + hostile + strings.Repeat("n", 150)
	b := newBundle(t, h, env(gpu0, "HF_HOME="+dir+"/hf", "LD_LIBRARY_PATH="+dir, "NVIDIA_REQUIRE_"+hostile+"=cuda>=1"))
	h.WriteFile(b.Rootfs+dir+"/libcuda.so.1", "", 0o644)
	a := askBundle(t, h, b, viaShim).has("warning:library-shadowed").says(`/\x1b]0,x\a\u009b2J\r\u202ennn`)
	if a.Loader[0].Path != dir+"/libcuda.so.1" {
		t.Errorf("the JSON has %q", a.Loader[0].Path)
	}
	if raw := h.Sh("gpuhook explain --json --bundle " + b.Dir); strings.ContainsAny(raw, "\x1b\a\u009b\r\u202e") {
		t.Errorf("the JSON has a control character: %q", raw)
	}
	h.CheckColour("gpuhook explain -e NVIDIA_VISIBLE_DEVICES=9 --rootfs " + b.Rootfs)
}
