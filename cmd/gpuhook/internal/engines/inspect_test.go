package engines

import (
	"fmt"
	"os"
	"testing"
)

func TestInspect(t *testing.T) {
	hook := func(program string, always bool) string {
		return fmt.Sprintf(`{"hook": {"path": %q}, "when": {"always": %v}}`, program, always)
	}
	for _, tc := range []struct {
		name                  string
		engine                Engine
		files                 files
		want                  Status
		registered, isDefault bool
	}{
		{name: "no file", engine: Docker},
		{
			name: "the compat package's link, and leftovers", engine: Docker, registered: true, isDefault: true,
			files: files{daemonJSON: `{"default-runtime": "nvidia", "runtimes": {"nvidia": {"path": "nvidia-container-runtime"},
				"old": {"path": "@/opt/nvidia-container-runtime"}, "x": {"path": "@/gone"}}}`, "opt/nvidia-container-runtime": ""},
			want: Status{Files: []string{"@/" + daemonJSON}, Default: "nvidia", Runtimes: []Entry{
				{Name: "nvidia", File: "@/" + daemonJSON, Program: "nvidia-container-runtime", Ours: true},
				{Name: "old", File: "@/" + daemonJSON, Program: "@/opt/nvidia-container-runtime", Toolkit: true},
				{Name: "x", File: "@/" + daemonJSON, Program: "@/gone", Missing: true},
			}},
		},
		{
			name: "an import hides us from containerd 1", engine: Containerd,
			files: files{configTOML: "version = 2\nimports = ['@/i']\n" + ourHandler(cri2, ""), "i": "disabled_plugins = ['cri']" + runcHandler(cri2)},
			want:  Status{Files: []string{"@/" + configTOML, "@/i"}, Runtimes: []Entry{{Name: "runc", File: "@/i"}}, CRIDisabled: true},
		},
		{
			name: "only the packaged hook", engine: CRIO,
			files: files{"share/containers/oci/hooks.d/gpuhook.json": hook("@/bin/gpuhook-prestart", false)},
		},
		{
			name: "hooks and a list of places", engine: Podman, registered: true,
			files: files{
				podmanConf: "[engine]\n" + usualHookDirs + "runtimes.g = ['/gone', '@/bin/gpuhook-runtime']", hookJSON: activeHook,
				"share/containers/oci/hooks.d/gpuhook.json": hook("@/bin/gpuhook-prestart", false),
				"share/containers/oci/hooks.d/n.json":       hook("@/nvidia-container-runtime-hook", true),
			},
			want: Status{
				Files:    []string{"@/" + podmanConf},
				Runtimes: []Entry{{Name: "g", File: "@/" + podmanConf, Program: "@/bin/gpuhook-runtime", Ours: true}},
				Hooks: []Entry{
					{Name: "gpuhook.json", File: "@/" + hookJSON, Program: "@/bin/gpuhook-prestart", Ours: true},
					{Name: "n.json", File: "@/share/containers/oci/hooks.d/n.json", Program: "@/nvidia-container-runtime-hook", Toolkit: true, Missing: true},
				},
			},
		},
	} {
		t.Run(tc.name, func(t *testing.T) {
			m := newMachine(t, tc.files)
			m.must(os.Symlink("gpuhook-runtime", m.BinDir+"/nvidia-container-runtime"))
			status, err := m.Inspect(tc.engine, "")
			m.must(err)
			if got, want := m.shorten(fmt.Sprintf("%+v", status)), fmt.Sprintf("%+v", tc.want); got != want {
				t.Errorf("got  %s\nwant %s", got, want)
			}
			if status.Registered() != tc.registered || status.IsDefault() != tc.isDefault {
				t.Errorf("registered: %v, default: %v", status.Registered(), status.IsDefault())
			}
		})
	}
}
