package main

import (
	"debug/elf"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/gpuhook/gpuhook/tests/simgpu"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

// install builds the kit, copies it to /kit in the host, and returns the original.
func install(t *testing.T, h *simtest.Host) string {
	dir, err := os.MkdirTemp("", "kit")
	simtest.Check(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	build := exec.Command("./build.sh", dir)
	// Root must leave no files in the build cache of the user who ran sudo.
	if uid, err := strconv.Atoi(os.Getenv("SUDO_UID")); err == nil {
		gid, _ := strconv.Atoi(os.Getenv("SUDO_GID"))
		simtest.Check(t, os.Chown(dir, uid, gid))
		build.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}}
	}
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("build.sh: %v\n%s", err, out)
	}

	size := 0
	simtest.Check(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() {
			return err
		}
		data, err := os.ReadFile(filepath.Join(dir, name))
		size += len(data)
		h.WriteFile("/kit/"+name, string(data), 0o755)
		return err
	}))
	if size >= 50e6 {
		t.Errorf("the kit holds %d bytes, which is not under 50 MB", size)
	}
	return dir
}

// The simulated host has the real libcuda and no GPU behind it, so every check
// must get as far as cuInit, and fail there.
func TestKit(t *testing.T) {
	m := simtest.DefaultMachine(t)
	m.GPUs = m.GPUs[:2]
	m.GPUs[1] = m.GPUs[1].WithMIG(1)
	h := simtest.New(t, simhost.Options{Machine: &m, NoPrograms: true})
	runc, err := elf.Open(install(t, h) + "/bin/runc")
	simtest.Check(t, err)
	defer runc.Close()
	if runc.Section(".interp") != nil {
		t.Error("runc is not static")
	}
	h.Sh("rm -r /usr/libexec/runtimes; cp " + simgpu.Description + " /kit/image" + simgpu.ImageDescription)

	// The real nvidia-smi needs more than the simulated NVML has.
	smi := func(secondBus string) {
		h.WriteFile("/smi/nvidia-smi", fmt.Sprintf(`#!/bin/sh
			[ "$1" = -L ] && exec echo '  MIG 1g.5gb      Device  0: (UUID: %[5]s)'
			echo '0, %[1]s, 00000000:3B:00.0, %[3]s, %[4]s'
			echo '1, %[2]s, 00000000:%[6]s:00.0, %[3]s, %[4]s'`,
			m.GPUs[0].UUID, m.GPUs[1].UUID, m.DriverVersion, m.GPUs[0].Name, m.GPUs[1].MIG[0].UUID, secondBus), 0o755)
	}
	expect := func(uid int, stdout, stderr string) {
		t.Helper()
		r := h.Run(simhost.Cmd{Args: []string{"/kit/gpu-check"}, Env: []string{"PATH=/smi:/usr/bin:/usr/sbin"}, UID: uid})
		if r.ExitCode != 1 || !regexp.MustCompile(stdout).MatchString(r.Stdout) || !strings.Contains(r.Stderr, stderr) {
			t.Errorf("want exit code 1, %q and %q: %s", stdout, stderr, r)
		}
	}

	smi("3C")
	want := "^Driver .*\nPASS  inventory: agrees with nvidia-smi\n"
	for _, name := range []string{"0 host", "0 hook", "0 shim", "1:0 host", "1:0 hook", "1:0 shim"} {
		want += "FAIL  GPU " + name + ": NVML ok; cuInit: CUDA_ERROR_.*\n"
	}
	expect(0, want+"$", "6 of 7 checks failed")
	if left := h.Sh("ls -A /tmp"); left != "" {
		t.Errorf("left in /tmp: %s", left)
	}

	smi("3D")
	h.Sh("sed -i s/GPU-a1/GPU-ff/ /kit/image" + simgpu.ImageDescription)
	expect(0, "(?s)FAIL  inventory: gpuhook lists.*:3C:.*:3D:.*GPU 0 hook: NVML sees GPU-ff", "7 of 7 checks failed")
	expect(simhost.UserID, "^$", "run it as root")

	h.SetMachine(simgpu.Machine{DriverVersion: m.DriverVersion})
	expect(0, "^$", "no GPU to check: the driver finds none")
	h.SetMachine(simgpu.Machine{ModuleUnloaded: true})
	expect(0, "^$", "no GPU to check")
}
