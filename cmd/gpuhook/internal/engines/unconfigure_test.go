package engines

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestLaterEditsSurvive(t *testing.T) {
	const kata = "\n[" + cri2 + ".containerd.runtimes.kata]\nruntime_type = 'kata'\n"
	const ours = `"gpuhook": {"path":"@/bin/gpuhook-runtime"}`
	const docker = `{"runtimes": {"a": {"path": "a"}, "b": {"path": "b"}}, "default-runtime": "a"}`
	for _, tc := range []struct {
		name                           string
		engine                         Engine
		file, before, old, edit, after string
	}{
		{"a new key", Docker, daemonJSON, docker, `{"runtimes"`, `{"debug": true, "runtimes"`, `{"debug": true, ` + docker[1:]},
		{"another default", Docker, daemonJSON, docker, `: "gpuhook"`, `: "b"`, strings.TrimSuffix(docker, `"a"}`) + `"b"}`},
		{"the old default is gone", Docker, daemonJSON, docker, `"a": {"path": "a"}, `, "", `{"runtimes": {"b": {"path": "b"}}}`},
		{"arguments in our entry", Docker, daemonJSON, docker, `-runtime"}`, `-runtime", "runtimeArgs": []}`, docker},
		{
			"our entry now runs something else", Docker, daemonJSON, docker, ours, `"gpuhook": {"path": "x"}`,
			`{"runtimes": {"a": {"path": "a"}, "b": {"path": "b"}, "gpuhook": {"path": "x"}}, "default-runtime": "a"}`,
		},
		{"a key in a file that we created", Docker, daemonJSON, "", "{\n", "{\n  \"debug\": true,\n", "{\n  \"debug\": true\n}\n"},
		{"a comment in a file that we created", Containerd, configTOML, "", "version", "# mine\nversion", "# mine\n"},
		{
			"a handler that needs our version line and runc", Containerd, configTOML, "", runcHandler(cri2), runcHandler(cri2) + kata,
			"version = 2\n" + runcHandler(cri2) + kata,
		},
		{"options for the runc that we added", Containerd, configTOML, "version = 2\n", runcHandler(cri2), systemdRunc(cri2), "version = 2\n" + systemdRunc(cri2)},
		{"a key in our drop-in", Podman, podmanConf, "", "[engine]\n", "[engine]\nnum_locks = 9\n", "[engine]\nnum_locks = 9\n"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			m := newMachine(t, nil)
			want := with(m.tree(), files{tc.file: tc.after})
			if tc.before != "" {
				m.write(files{tc.file: tc.before})
			}
			m.configure(Request{Engine: tc.engine, SetAsDefault: true})
			m.edit(tc.file, tc.old, tc.edit)
			m.unconfigure(Removal{Engine: tc.engine})
			m.compare("unconfigure", m.tree(), want)
		})
	}
}

func TestUnconfigureWithoutRecords(t *testing.T) {
	m := newMachine(t, files{
		daemonJSON: "{\n  \"debug\": true\n}\n", configTOML: "version = 2\n" + systemdRunc(cri2),
		"etc/crio/crio.conf.d/1.conf": "", "etc/containers/containers.conf.d/1.conf": "", "etc/containers/oci/hooks.d/a.json": "{}",
	})
	original := m.tree()
	for _, engine := range All() {
		m.configure(Request{Engine: engine, SetAsDefault: true})
	}
	m.loseRecords()
	m.unconfigure(Removal{Engine: Podman})
	if m.tree()[hookJSON] != activeHook {
		t.Error("CRI-O lost its hook")
	}
	m.unconfigure(Removal{})
	m.compare("unconfigure", m.tree(), original)
}

func TestDamagedState(t *testing.T) {
	m := newMachine(t, files{daemonJSON: `{"debug": true}`})
	record, backup := m.recordPath(m.root+"/"+daemonJSON), m.backupPath(m.root+"/"+daemonJSON)
	original := m.settings()
	for path, warnings := range map[string]int{backup: 0, record: 1} {
		m.configure(Request{Engine: Docker})
		m.must(os.WriteFile(path, []byte("{}"), 0o600))
		if report := m.unconfigure(Removal{}); len(report.Warnings) != warnings {
			t.Errorf("%s: got warnings %q", path, report.Warnings)
		}
		m.compare(path, m.settings(), original)
		m.loseRecords()
	}
	m.configure(Request{Engine: Docker})
	m.must(os.WriteFile(record, []byte(`{"version": 2}`), 0o600))
	if _, err := m.Unconfigure(Removal{}); err == nil || !strings.Contains(err.Error(), "newer gpuhook") {
		t.Errorf("got %v", err)
	}
}

// Records outlive upgrades, so this one must always be understood.
func TestVersion1Record(t *testing.T) {
	m := newMachine(t, files{daemonJSON: `{"default-runtime": "n", "runtimes": {"n": {"path": "/p"}}}`})
	record, err := filepath.Rel(m.root, m.recordPath(m.root+"/"+daemonJSON))
	m.must(err)
	want := with(m.tree(), files{daemonJSON: `{"default-runtime": "runc"}`})
	const who = `"engine": "docker", "config": "@/etc/docker/daemon.json", "name": "n"`
	m.write(files{record: `{"version": 1, "file": "@/etc/docker/daemon.json", "format": "json", "original": "sha256:00",
		"tables": [["runtimes"]], "changes": [
		{` + who + `, "key": ["runtimes", "n", "path"], "value": "\"/p\"", "entry": ["runtimes", "n"]},
		{` + who + `, "key": ["default-runtime"], "value": "\"n\"", "previous": "\"runc\""}]}`})
	m.unconfigure(Removal{})
	m.compare("unconfigure", m.tree(), want)
}

func TestAllIsQuietAboutFilesThatAreNotOurs(t *testing.T) {
	m := newMachine(t, files{daemonJSON: "{", configTOML: "version = 9"})
	original := m.tree()
	if report := m.unconfigure(Removal{}); report.Summary() != "" || report.Warnings != nil {
		t.Errorf("got %+v", report)
	}
	m.compare("unconfigure", m.tree(), original)
}

func TestAllGoesOnPastABrokenFile(t *testing.T) {
	m := newMachine(t, nil)
	original := m.tree()
	m.configure(Request{Engine: Docker})
	dockerOnly := m.tree()
	m.configure(Request{Engine: Containerd, Config: "@/k3s/config.toml"})
	m.edit(daemonJSON, "{", "{,")
	if _, err := m.Unconfigure(Removal{}); err == nil || !strings.Contains(err.Error(), "daemon.json: line 1") {
		t.Errorf("got %v", err)
	}
	m.edit(daemonJSON, "{,", "{")
	m.compare("first run", m.tree(), dockerOnly)
	m.unconfigure(Removal{})
	m.compare("after the repair", m.tree(), original)
}

func TestANameThatWeDidNotAddStays(t *testing.T) {
	m := newMachine(t, files{daemonJSON: `{"runtimes": {"nvidia": {"path": "nvidia-container-runtime"}}}`})
	m.configure(Request{Engine: Docker})
	configured := m.tree()
	if report := m.unconfigure(Removal{Name: "nvidia"}); len(report.Warnings) != 1 {
		t.Errorf("got warnings %q", report.Warnings)
	}
	m.compare("unconfigure", m.tree(), configured)
}

func TestTheUsersOwnEntryForUsGoesOnlyWithAll(t *testing.T) {
	m := newMachine(t, files{daemonJSON: `{"debug": true, "runtimes": {"mine": {"path": "@/bin/gpuhook-runtime"}}, "default-runtime": "mine"}`})
	original := m.tree()
	m.configure(Request{Engine: Docker, SetAsDefault: true})
	m.unconfigure(Removal{Engine: Docker})
	m.compare("one engine", m.tree(), original)
	m.configure(Request{Engine: Docker, SetAsDefault: true})
	m.unconfigure(Removal{})
	m.compare("all", m.tree(), with(original, files{daemonJSON: `{"debug": true}`}))
}

// TestUnconfigureUndoesConfigure plays random histories of two names on all
// engines. In half of them the user edits the files too, which rules out the backup.
func TestUnconfigureUndoesConfigure(t *testing.T) {
	for seed := range uint64(60) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			start := configurations[int(seed)%len(configurations)]
			m := newMachine(t, start.before)
			m.write(files{"bin/nvidia-container-runtime": ""})
			want := m.tree()
			type registration struct {
				engine Engine
				name   string
			}
			registered := map[registration]bool{}
			for range 10 {
				req := start.request
				if engine := All()[random.IntN(4)]; random.IntN(3) == 0 && engine != req.Engine {
					req = Request{Engine: engine}
				}
				req.Name, req.Program, req.SetAsDefault = "gpuhook", "", random.IntN(2) == 0
				if random.IntN(2) == 0 {
					req.Name, req.Program = "other", "@/bin/nvidia-container-runtime"
				}
				adding := random.IntN(3) > 0
				if registered[registration{req.Engine, req.Name}] = adding; adding {
					m.configure(req)
				} else {
					m.unconfigure(Removal{Engine: req.Engine, Config: req.Config, Name: req.Name})
				}
				for _, name := range []string{daemonJSON, configTOML} {
					if content := want[name]; seed%2 == 1 && strings.HasSuffix(content, "}") {
						m.write(files{name: m.tree()[name] + " "})
					} else if seed%2 == 1 && strings.HasPrefix(strings.TrimLeft(content, "#\n"), "version") {
						m.write(files{name: "#\n" + m.tree()[name]})
						want[name] = "#\n" + content
					}
				}
				status, err := m.Inspect(req.Engine, m.expand(req.Config))
				m.must(err)
				found := map[string]bool{"": true, "runc": true}
				for _, entry := range status.Runtimes {
					found[entry.Name] = true
				}
				for _, name := range []string{"gpuhook", "other"} {
					if found[name] != registered[registration{req.Engine, name}] || !found[status.Default] {
						t.Fatalf("registered %v, but the files say %+v", registered, status)
					}
				}
			}
			m.unconfigure(Removal{})
			got := m.tree()
			if content, ok := got[daemonJSON]; ok {
				got[daemonJSON] = strings.TrimRight(content, " ")
			}
			m.compare("unconfigure", got, want)
		})
	}
}
