package engines

import (
	"strings"
	"testing"
)

func TestRetireToolkitNames(t *testing.T) {
	const (
		crio   = "etc/crio/crio.conf.d/99-nvidia.toml"
		podman = "etc/containers/containers.conf"
		runs   = "[plugins.'io.containerd.grpc.v1.cri'.containerd.runtimes.nvidia.options]\nBinaryName = "
	)
	for _, c := range []struct{ name, file, content, program string }{
		{"the default", daemonJSON, `{"default-runtime": "nvidia", "runtimes": {"nvidia": {"path":` + "\n" + `%}}}`, `"nvidia-container-runtime"`},
		{"an import", "etc/containerd/more/gpu.toml", "version = 2\n# BinaryName = \"nvidia-container-runtime\"\n" + runs + "%\n", `"@/bin/nvidia-container-runtime"`},
		{"CRI-O", crio, "[crio.runtime.runtimes.nvidia]\nruntime_path = %\n", `"@/bin/nvidia-container-runtime"`},
		{"Podman", podman, "[engine.runtimes]\nnvidia = [%]\n", `"@/bin/nvidia-container-runtime"`},
		{"another copy", configTOML, "version = 2\n" + runs + `"/opt/toolkit/nvidia-container-runtime"`, ""},
		{"a program that stays", daemonJSON, `{"default-runtime": "nvidia", "runtimes": {"nvidia": {"path": "gpuhook-runtime"}}}`, ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			original := strings.Replace(c.content, "%", c.program, 1)
			m := newMachine(t, with(files{"bin/nvidia-container-runtime": "", configTOML: "version = 2\nimports = ['more/*.toml']\n"}, files{c.file: original}))
			want := with(m.settings(), files{c.file: strings.Replace(c.content, "%", `"@/bin/gpuhook-runtime"`, 1)})
			m.configure(Request{Engine: Docker})
			report, err := m.RetireToolkitNames()
			m.must(err)
			if c.program != "" {
				if saved := m.tree()[strings.TrimPrefix(report.Files[0].Backup, m.root+"/")]; !strings.Contains(saved, c.program) {
					t.Errorf("the backup holds %q", saved)
				}
			}
			// The backup from before "configure" must not bring the old program back.
			m.unconfigure(Removal{Engine: Docker})
			m.compare("retire", m.settings(), want)
		})
	}
}

func TestRetireToolkitNamesUndoesOurOwnEntry(t *testing.T) {
	m := newMachine(t, files{"bin/nvidia-container-runtime": "", daemonJSON: `{"debug": true}`})
	want := m.tree()
	m.configure(Request{Engine: Docker, Name: "nvidia", Program: toolkitRuntime, SetAsDefault: true})
	_, err := m.RetireToolkitNames()
	m.must(err)
	m.compare("retire", m.tree(), want)

	m.write(files{daemonJSON: `{"runtimes": {"nvidia": {"path": "nvidia-container-runtime"}}`})
	if _, err := m.RetireToolkitNames(); err == nil || !strings.Contains(err.Error(), "daemon.json") {
		t.Errorf("a malformed file that names the program: %v", err)
	}
}
