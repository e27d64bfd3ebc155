package settings

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func TestMistakesHaveKeyAndLine(t *testing.T) {
	const extra = "[[driver.extra]]\ncapability = 'video'\n\n[[driver.extra]]\n"
	for _, c := range []struct{ ours, theirs, line, key string }{
		{"[nvml]\nremember = '60s'\ntimeout = 60", "", "3", "[nvml] timeout"},
		{"[nvml]\n\ntimeout = 1.5", "", "3", "[nvml] timeout"},
		{"\nnvml.remember = false", "", "2", "[nvml] remember"},
		{"[nvml]\ntimeout = '0s'", "", "2", "[nvml] timeout"},
		{"[nvml]\ntimeout = 60s", "", "2", "[nvml] timeout"},
		{"[nvml]\ntimeout = ['60s']", "", "2", "[nvml] timeout"},
		{"[shm]\nsize = -1", "", "2", "[shm] size"},
		{"# environment = 'x'\r\n[request]\r\n\r\nenvironment = 'Never'\r\n", "", "4", "[request] environment"},
		{"[Request]\n'Environment' = 'no'", "", "2", "[request] environment"},
		{"\nrequest = { optional = true, environment = 'no' }", "", "2", "[request] environment"},
		{"[request]\ncache = 'on'", "", "2", "[request] cache"},
		{"[request]\nenvironment-namespaces = [\n'a',\n]\nallowed-capabilities = [\n'gfx']", "", "5", "[request] allowed-capabilities"},
		{"[request]\nswarm-resources = [\n'a',\n7,\n]", "", "4", "[request] swarm-resources"},
		{"[request]\nswarm-resources = [\n'a'\n'b'\n]", "", "4", "[request] swarm-resources"},
		{"[log]\nlevel = 'info'\nlevel = 'debug'", "", "3", "[log] level"},
		{"[log]\nfile = '''\n/a\nlevel = 1'''\nlevel = 'loud'", "", "5", "[log] level"},
		{"[nvtx]\nfolder = '/a'\n[cache]\nfolder = 'a'", "", "4", "[cache] folder"},
		{"[cache]\nallow-shared = 'a'", "", "2", "[cache] allow-shared"},
		{"[log]\n[cache.allow-shared]", "", "2", "[cache] allow-shared"},
		{"[runtime]\nprograms = []", "", "2", "[runtime] programs"},
		{"[toolkit]\nconfig = 'None'", "", "2", "[toolkit] config"},
		{"[toolkit]\nconfig = '/nonexistent/x'", "", "2", "[toolkit] config"},
		{extra + "libraries = ['a']", "", "4", "[[driver.extra]] capability"},
		{extra + "capability = 'video'\nlibraries = ['a']\nprograms = ['a/b']", "", "7", "[[driver.extra]] programs"},
		{extra + "files = ['a']\ncapability = 'video'", "", "5", "[[driver.extra]] files"},
		{"[driver]\nextra = [{ capability = 'x' }]", "", "2", "[[driver.extra]] capability"},

		{"", "\ndisable-require = 'yes'", "2", "disable-require"},
		{"", "\ndisable-require = yes", "2", "disable-require"},
		{"", "[nvidia-container-cli]\n#root = '/'\nroot = 'driver'", "3", "nvidia-container-cli.root"},
		{"", "[nvidia-container-runtime]\n\nmode = 'cdi'", "3", "nvidia-container-runtime.mode"},
		{"", "\nfeatures = { deny-new = true }", "2", "features.deny-new"},
		{"", "[nvidia-container-runtime.modes.jit-cdi]\nnvcdi-disable-hooks = true", "2", "nvcdi-disable-hooks"},
	} {
		want := "settings ours: line " + c.line + ": "
		if c.ours == "" {
			want = "settings theirs: line " + c.line + ": "
		}
		if _, problem := load(t, c.ours, c.theirs); !strings.Contains(problem, want) || !strings.Contains(problem, c.key) {
			t.Errorf("%q: got %q, want %q and %q", c.ours+c.theirs, problem, want, c.key)
		}
	}
}

// mistakes each break a file, wherever they are put.
var mistakes = []string{
	"[log]\nlevel = debug", "[log]\nlevel = 'debug", "[log]\nlevel = '''debug", "[log]\nlevel = “debug”", "[log\nlevel = 'debug'",
	"[log]\nfile = ['a',\n'b'", "[log]\n[log]", "My settings", "; a comment", "# caf\xe9", "[[driver.extra]\nprograms = ['nvidia-powerd']",
}

func TestMistakeElsewhereKeepsTheRuntime(t *testing.T) {
	const ours, theirs = "[runtime]\nprograms = [\n  'crun', # quicker\n]\n", "[nvidia-container-runtime]\nruntimes = ['crun']\n"
	named := filepath.Join(t.TempDir(), "named")
	if err := os.WriteFile(named, []byte(theirs), 0o600); err != nil {
		t.Fatal(err)
	}
	keeps := func(ours, theirs string) {
		t.Helper()
		if s, problem := load(t, ours, theirs); problem == "" || !slices.Equal(s.Runtime.Programs, []string{"crun"}) {
			t.Errorf("%q over %q: got %q, with the error %q", ours, theirs, s.Runtime.Programs, problem)
		}
	}
	other := strings.ReplaceAll(theirs, "crun", "runc")
	for _, mistake := range append([]string{"[nvml]\ntimeout = 60", "[request]\noptional = 'yes'", "[request]\nenvironment = 'Never'", "[log]\nlevl = 1"}, mistakes...) {
		keeps(mistake+"\n"+ours, other)
		keeps(ours+mistake, other)
		keeps(mistake, theirs)
		keeps(mistake+"\n[toolkit]\nconfig = '"+named+"'", other)
	}
	for _, mistake := range mistakes {
		keeps("", mistake+"\n"+theirs)
		keeps(mistake, mistake+"\n"+theirs)
		keeps(ours, mistake+"\n"+other)
	}
	keeps("runtime.programs = 'crun'", "")
	keeps("oops\nruntime = { programs = ['crun'] }", "")

	for _, text := range []string{"oops\ntoolkit.config = 'none'", "toolkit.config = 'none'\n[runtime]\n[[driver.extra]\nprograms = ['nvidia-powerd']"} {
		if s, _ := load(t, text, theirs); !reflect.DeepEqual(s, Defaults()) {
			t.Errorf("%q: got %+v, want the defaults", text, s)
		}
	}
}

func TestMistakeKeepsSwarmsVariables(t *testing.T) {
	for ours, theirs := range map[string]string{"oops\nrequest.swarm-resources = ['A']": "", "oops": "swarm-resource = 'A'", "": "oops\nswarm-resource = 'A'"} {
		if s, problem := load(t, ours, theirs); problem == "" || !slices.Equal(s.Request.SwarmResources, []string{"A"}) {
			t.Errorf("%q over %q: got %q, with the error %q", ours, theirs, s.Request.SwarmResources, problem)
		}
	}
}

func TestDanglingSymlinkIsABrokenFile(t *testing.T) {
	dir := t.TempDir() + "/"
	if err := os.WriteFile(dir+"good", nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for name, target := range map[string]string{"dangling": "gone", "chain": "dangling", "to-dir": ".", "to-good": "good"} {
		if err := os.Symlink(target, dir+name); err != nil {
			t.Fatal(err)
		}
	}
	for file, link := range map[string]string{
		"dangling": "dangling", "chain": "chain", "dangling/gpuhook/config.toml": "dangling", "to-dir/dangling": "to-dir/dangling",
		"to-good": "", "to-dir/missing": "", "to-dir/missing/config.toml": "",
	} {
		files := []string{dir + file, dir + "good"}
		_, ours := Load(files, nil)
		_, theirs := Load(nil, files)
		for _, err := range []error{ours, theirs} {
			if (err == nil) != (link == "") || err != nil && !strings.Contains(err.Error(), dir+link+" is a dangling symlink") {
				t.Errorf("%s: got %v", file, err)
			}
		}
	}
}

func TestMistakeElsewhereKeepsTheLimitsOnCaches(t *testing.T) {
	s, problem := load(t, "[log]\nlevl = 'info'\n[request]\ncache = 'never'\n[cache]\ntmpfs-size = 0", "")
	if problem == "" || s.Request.Cache != "never" || s.Cache.TmpfsSize.Bytes != 0 {
		t.Errorf("got %q and %d bytes, with the error %q", s.Request.Cache, s.Cache.TmpfsSize.Bytes, problem)
	}
}
