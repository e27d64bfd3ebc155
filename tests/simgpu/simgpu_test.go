package simgpu

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestWriteChangesALiveHost(t *testing.T) {
	dir := t.TempDir()
	write := func(m Machine) []fs.FileInfo {
		t.Helper()
		if err := m.Write(dir); err != nil {
			t.Fatal(err)
		}
		var kept []fs.FileInfo
		for _, name := range []string{"devices", "driver", "driver/simgpu/inits", "driver/nvidia/gpus/0000:3b:00.0/information"} {
			info, err := os.Stat(filepath.Join(dir, name))
			if err != nil {
				t.Fatal(err)
			}
			kept = append(kept, info)
		}
		return kept
	}
	m := Default()
	m.GPUs[0] = m.GPUs[0].WithMIG(2)
	before := write(m)
	m = WithGPUs(1)
	m.GPUs[0], m.UVMUnloaded = m.GPUs[0].WithMIG(1), true
	if !slices.EqualFunc(before, write(m), os.SameFile) {
		t.Error("an inode changed")
	}

	for pattern, want := range map[string]string{
		"driver/nvidia/gpus/*":                      "driver/nvidia/gpus/0000:3b:00.0",
		"driver/nvidia/capabilities/*/mig/*/*/acc*": "driver/nvidia/capabilities/gpu2/mig/gi7/ci0/access",
	} {
		if got, _ := fs.Glob(os.DirFS(dir), pattern); !slices.Equal(got, []string{want}) {
			t.Errorf("%s: got %q, want %q", pattern, got, want)
		}
	}
	if devices, _ := os.ReadFile(dir + "/devices"); strings.Contains(string(devices), "uvm") {
		t.Errorf("nvidia-uvm is still listed:\n%s", devices)
	}
}
