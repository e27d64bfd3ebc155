package engines

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// files maps paths below a machine's root to contents. In both, @ stands for that root.
type files = map[string]string

// machine is a scratch directory laid out like a host, with our programs in @/bin.
type machine struct {
	Host
	t    *testing.T
	root string
}

func newMachine(t *testing.T, initial files) *machine {
	root, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	m := &machine{t: t, root: root, Host: Host{
		Etc: root + "/etc", Share: root + "/share", StateDir: root + "/state/gpuhook/engines", BinDir: root + "/bin",
	}}
	t.Setenv("PATH", m.BinDir)
	m.write(files{"bin/gpuhook-runtime": "", "bin/gpuhook-prestart": "", "etc/hostname": "h", "state/other": ""})
	m.write(initial)
	return m
}

// containerdScript stands in for "containerd --version".
func containerdScript(version string) string {
	return "#!/bin/sh\necho containerd github.com/containerd/containerd " + version + " 0a1b2c\n"
}

func (m *machine) must(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatal(err)
	}
}

func (m *machine) expand(s string) string { return strings.ReplaceAll(s, "@", m.root) }

func (m *machine) shorten(s string) string { return strings.ReplaceAll(s, m.root, "@") }

func (m *machine) write(contents files) {
	for name, content := range contents {
		path := filepath.Join(m.root, name)
		m.must(os.MkdirAll(filepath.Dir(path), 0o755))
		m.must(os.WriteFile(path, []byte(m.expand(content)), 0o755))
	}
}

// edit changes a file as its user would.
func (m *machine) edit(name, old, replacement string) {
	m.t.Helper()
	content := m.tree()[name]
	if !strings.Contains(content, old) {
		m.t.Fatalf("no %q in %s:\n%s", old, name, content)
	}
	m.write(files{name: strings.Replace(content, old, replacement, 1)})
}

// tree returns every file, and every empty directory with a slash after its name.
func (m *machine) tree() files {
	found := files{}
	m.must(filepath.WalkDir(m.root, func(path string, entry fs.DirEntry, err error) error {
		name := strings.TrimPrefix(path, m.root+"/")
		if err != nil {
			return err
		}
		delete(found, filepath.Dir(name)+"/")
		if entry.IsDir() && path != m.root {
			found[name+"/"] = ""
		} else if entry.Type().IsRegular() {
			data, err := os.ReadFile(path)
			found[name] = m.shorten(string(data))
			return err
		}
		return nil
	}))
	return found
}

// settings is tree without the records.
func (m *machine) settings() files {
	found := m.tree()
	maps.DeleteFunc(found, func(name, _ string) bool { return strings.HasPrefix(name, "state/gpuhook/") })
	return found
}

func (m *machine) compare(step string, got, want files) {
	m.t.Helper()
	for _, name := range slices.Sorted(maps.Keys(with(got, want))) {
		have, exists := got[name]
		if expected, wanted := want[name]; have != expected || exists != wanted {
			m.t.Errorf("%s: %s exists: %v, wanted: %v\n--- got\n%s\n--- want\n%s", step, name, exists, wanted, have, expected)
		}
	}
}

func with(base, over files) files {
	all := maps.Clone(base)
	maps.Copy(all, over)
	return all
}

func (m *machine) configure(req Request) Report {
	m.t.Helper()
	req.Config, req.DropIn, req.Program = m.expand(req.Config), m.expand(req.DropIn), m.expand(req.Program)
	report, err := m.Configure(req)
	m.must(err)
	return report
}

func (m *machine) unconfigure(removal Removal) Report {
	m.t.Helper()
	removal.Config = m.expand(removal.Config)
	report, err := m.Unconfigure(removal)
	m.must(err)
	return report
}

func (m *machine) loseRecords() { m.must(os.RemoveAll(filepath.Dir(m.StateDir))) }
