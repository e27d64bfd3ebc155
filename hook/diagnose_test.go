package hook

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/gpuhook/gpuhook/spec"
)

func TestDryRunShowsSharedCachesAndChangesNothing(t *testing.T) {
	dir, image := t.TempDir(), t.TempDir()
	config, store := filepath.Join(dir, "config.toml"), filepath.Join(dir, "store")
	if err := os.WriteFile(config, fmt.Appendf(nil, "[cache]\nallow-shared = ['a']\nfolder = %q\n[toolkit]\nconfig = 'none'", store), 0o600); err != nil {
		t.Fatal(err)
	}
	uid := uint32(os.Geteuid())
	b, err := spec.NewBundle(&specs.Spec{
		Root:    &specs.Root{Path: image},
		Process: &specs.Process{User: specs.User{UID: 7}, Env: []string{"GPUHOOK_CACHE=shared:a", "HOME=/h", "TMPDIR=/scratch"}},
		Mounts: []specs.Mount{
			{Destination: "/dev", Type: "tmpfs"},
			{Destination: "/scratch", Type: "tmpfs", Options: []string{"noexec"}},
			{Destination: "/h/.nv", Type: "bind", Source: dir},
		},
		Linux: &specs.Linux{
			Namespaces:  []specs.LinuxNamespace{{Type: specs.MountNamespace}},
			UIDMappings: []specs.LinuxIDMapping{{ContainerID: 7, HostID: uid, Size: 1}},
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	b.Namespace = "red"
	plan, err := Load(Options{ConfigFile: config}).Diagnose(b, true)
	if err != nil {
		t.Fatal(err)
	}
	hostUID, _ := Load(Options{}).loaded.IDsInSpec(&specs.Linux{}).OwnUIDs.Outer(uid)
	tools := fmt.Sprintf("%s/caches/%d.red.a.%s/tools/", store, hostUID, runtime.GOARCH)
	for _, want := range []Cache{
		{Path: "/h/.triton/cache", Action: "shared", Source: tools + "triton", Reason: "the shared triton cache"},
		// The shim would move this one, as the temporary directory is noexec.
		{Path: "/h/.cache/torchinductor", Action: "shared", Source: tools + "inductor", Reason: "the shared inductor cache"},
	} {
		if !slices.Contains(plan.Caches, want) {
			t.Errorf("%v is not in %v", want, plan.Caches)
		}
	}
	want := []Note{{Code: "cache-not-shared", Message: `the cuda cache is not shared: "/h/.nv/ComputeCache" is in a mount of the user's, or holds one`}}
	if !slices.Equal(plan.Warnings, want) {
		t.Errorf("warnings: %v", plan.Warnings)
	}
	if made, _ := os.ReadDir(image); len(made) > 0 {
		t.Errorf("made %v in the image", made)
	}
	if _, err := os.Stat(store); !os.IsNotExist(err) {
		t.Errorf("the store: %v", err)
	}
}
