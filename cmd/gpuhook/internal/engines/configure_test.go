package engines

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

const (
	daemonJSON = "etc/docker/daemon.json"
	configTOML = "etc/containerd/config.toml"
	podmanConf = "etc/containers/containers.conf.d/99-gpuhook.conf"
	crioConf   = "etc/crio/crio.conf.d/99-gpuhook.conf"
	hookJSON   = "etc/containers/oci/hooks.d/gpuhook.json"

	cri2 = `plugins."io.containerd.grpc.v1.cri"`
	cri3 = `plugins."io.containerd.cri.v1.runtime"`

	activeHook = `{
  "version": "1.0.0",
  "hook": {
    "args": [
      "gpuhook-prestart",
      "createRuntime"
    ],
    "env": [
      "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
    ],
    "path": "@/bin/gpuhook-prestart"
  },
  "when": {
    "always": true
  },
  "stages": [
    "createRuntime"
  ]
}
`
	usualHookDirs = `hooks_dir = ["@/share/containers/oci/hooks.d", "@/etc/containers/oci/hooks.d"]` + "\n"
	podmanRuntime = "\n[engine.runtimes]\ngpuhook = [\"@/bin/gpuhook-runtime\"]\n"
)

func runcHandler(cri string) string {
	return "\n[" + cri + ".containerd.runtimes.runc]\nruntime_type = \"io.containerd.runc.v2\"\n"
}

func systemdRunc(cri string) string {
	return runcHandler(cri) + "[" + cri + ".containerd.runtimes.runc.options]\nSystemdCgroup = true\n"
}

func ourHandler(cri, options string) string {
	return "\n[" + cri + ".containerd.runtimes.gpuhook]\nruntime_type = \"io.containerd.runc.v2\"\n" +
		"\n[" + cri + ".containerd.runtimes.gpuhook.options]\nBinaryName = \"@/bin/gpuhook-runtime\"\n" + options
}

var configurations = []struct {
	name    string
	request Request
	before  files
	changed files
	warning string
}{
	{
		name: "docker: no file", request: Request{Engine: Docker},
		changed: files{daemonJSON: "{\n  \"runtimes\": {\n    \"gpuhook\": {\n      \"path\": \"@/bin/gpuhook-runtime\"\n    }\n  }\n}\n"},
	},
	{
		name: "docker: empty file, CDI", request: Request{Engine: Docker, EnableCDI: true},
		before: files{daemonJSON: ""},
		changed: files{daemonJSON: "{\n  \"runtimes\": {\n    \"gpuhook\": {\n      \"path\": \"@/bin/gpuhook-runtime\"\n    }\n  },\n" +
			"  \"features\": {\n    \"cdi\": true\n  }\n}\n"},
	},
	{
		name: "docker: saved on Windows", request: Request{Engine: Docker, SetAsDefault: true},
		before: files{daemonJSON: "\ufeff{\r\n\t\"default-runtime\": \"runc\",\r\n\t\"data-root\": \"/données\"\r\n}"},
		changed: files{daemonJSON: "\ufeff{\r\n\t\"default-runtime\": \"gpuhook\",\r\n\t\"data-root\": \"/données\",\r\n" +
			"\t\"runtimes\": {\r\n\t\t\"gpuhook\": {\r\n\t\t\t\"path\": \"@/bin/gpuhook-runtime\"\r\n\t\t}\r\n\t}\r\n}"},
		warning: "byte order mark",
	},
	{
		name: "docker: the toolkit's entry keeps its arguments", request: Request{Engine: Docker, Name: "nvidia", Program: "gpuhook-runtime"},
		before:  files{daemonJSON: `{"runtimes": {"nvidia": {"path": "/opt/old", "runtimeArgs": ["--debug"]}}}`},
		changed: files{daemonJSON: `{"runtimes": {"nvidia": {"path": "gpuhook-runtime", "runtimeArgs": ["--debug"]}}}`},
	},
	{
		name: "docker: null runtimes", request: Request{Engine: Docker, Config: "@/d.json"},
		before:  files{"d.json": `{"runtimes": null}`},
		changed: files{"d.json": `{"runtimes": {"gpuhook":{"path":"@/bin/gpuhook-runtime"}}}`},
	},
	{
		name: "containerd: no file and no program", request: Request{Engine: Containerd},
		changed: files{configTOML: "version = 2\n" + runcHandler(cri2) + ourHandler(cri2, "")},
	},
	{
		name: "containerd 2: only comments", request: Request{Engine: Containerd},
		before:  files{"bin/containerd": containerdScript("v2.1.0"), configTOML: "# mine\n"},
		changed: files{configTOML: "# mine\nversion = 3\n" + ourHandler(cri3, "")},
	},
	{
		name: "containerd: version 2 inherits", request: Request{Engine: Containerd, SetAsDefault: true},
		before: files{configTOML: "version = 2\n" + systemdRunc(cri2)},
		changed: files{configTOML: "version = 2\n\n[" + cri2 + ".containerd]\ndefault_runtime_name = \"gpuhook\"\n" +
			systemdRunc(cri2) + ourHandler(cri2, "SystemdCgroup = true\n")},
	},
	{
		name: "containerd: version 4 under containerd 1", request: Request{Engine: Containerd},
		before:  files{"bin/containerd": containerdScript("1.6.20~ds1"), configTOML: "version = 4\n" + systemdRunc(cri3)},
		changed: files{configTOML: "version = 4\n" + systemdRunc(cri3) + ourHandler(cri3, "SystemdCgroup = true\n")},
		warning: "containerd 1 on PATH cannot use",
	},
	{
		name: "containerd: version 1 with CRI off, as Docker ships it", request: Request{Engine: Containerd},
		before:  files{configTOML: "disabled_plugins = [\"cri\"]\n"},
		changed: files{configTOML: "disabled_plugins = [\"cri\"]\n" + runcHandler("plugins.cri") + ourHandler("plugins.cri", "")},
		warning: "disabled_plugins",
	},
	{
		name: "containerd: inline tables, another default", request: Request{Engine: Containerd},
		before: files{configTOML: "version = 3\n[" + cri3 + "]\ncontainerd = { default_runtime_name = 'c', runtimes.c = " +
			"{ runtime_type = 'io.containerd.runc.v2', pod_annotations = ['a/*'], options.BinaryName = '/bin/crun' } }\n"},
		changed: files{configTOML: "version = 3\n[" + cri3 + "]\ncontainerd = { default_runtime_name = 'c', runtimes.c = " +
			"{ runtime_type = 'io.containerd.runc.v2', pod_annotations = ['a/*'], options.BinaryName = '/bin/crun' }, runtimes.gpuhook = " +
			`{ options = { BinaryName = "@/bin/gpuhook-runtime" }, pod_annotations = ["a/*"], runtime_type = "io.containerd.runc.v2" } }` + "\n"},
		warning: "own runtime is /bin/crun",
	},
	{
		name: "containerd 1: the last import holds the section", request: Request{Engine: Containerd, DropIn: "@/unused.toml"},
		before: files{
			configTOML:   "version = 2\nimports = ['@/etc/*.toml']\n" + runcHandler(cri2),
			"etc/a.toml": systemdRunc(cri2), "etc/b.toml": "[debug]\nlevel = 'info'\n",
		},
		changed: files{"etc/a.toml": systemdRunc(cri2) + ourHandler(cri2, "SystemdCgroup = true\n")},
	},
	{
		name: "containerd 2: imports are merged", request: Request{Engine: Containerd, SetAsDefault: true},
		before: files{
			configTOML:              "version = 3\nimports = ['a.toml']\n",
			"etc/containerd/a.toml": "version = 2\nimports = ['config.toml']\n[" + cri2 + ".containerd]\ndefault_runtime_name = 'runc'\n" + systemdRunc(cri2),
		},
		changed: files{
			configTOML:              "version = 3\nimports = ['a.toml']\n" + ourHandler(cri3, "SystemdCgroup = true\n"),
			"etc/containerd/a.toml": "version = 2\nimports = ['config.toml']\n[" + cri2 + ".containerd]\ndefault_runtime_name = \"gpuhook\"\n" + systemdRunc(cri2),
		},
	},
	{
		name: "containerd 2: drop-in", request: Request{Engine: Containerd, DropIn: "@/etc/conf.d/99.toml"},
		before: files{configTOML: "version = 3\n" + systemdRunc(cri3)},
		changed: files{
			configTOML:           "version = 3\nimports = [\"@/etc/conf.d/*.toml\"]\n" + systemdRunc(cri3),
			"etc/conf.d/99.toml": "version = 3\n" + ourHandler(cri3, "SystemdCgroup = true\n"),
		},
	},
	{
		name: "podman: nothing there", request: Request{Engine: Podman, SetAsDefault: true},
		changed: files{hookJSON: activeHook, podmanConf: "[engine]\n" + usualHookDirs + "runtime = \"gpuhook\"\n" + podmanRuntime},
	},
	{
		name: "podman: the hook folders in use stay", request: Request{Engine: Podman},
		before: files{
			"share/containers/containers.conf": "[engine]\nhooks_dir = ['/a']\n",
			"etc/containers/containers.conf":   "[engine]\nhooks_dir = ['/b', {append = true}]\n",
		},
		changed: files{hookJSON: activeHook, podmanConf: "[engine]\nhooks_dir = [\"/a\", \"/b\", \"@/etc/containers/oci/hooks.d\"]\n" + podmanRuntime},
	},
	{
		name: "podman: overruled by a later file", request: Request{Engine: Podman},
		before:  files{"etc/containers/containers.conf.d/zz.conf": "engine.hooks_dir = []\n"},
		changed: files{hookJSON: activeHook, podmanConf: "[engine]\n" + usualHookDirs + podmanRuntime},
		warning: "sets hooks_dir",
	},
	{
		name: "crio: inherits its conmon", request: Request{Engine: CRIO},
		before: files{"etc/crio/crio.conf.d/10-crio.conf": "[crio.runtime.runtimes.crun]\nruntime_root = '/run/crun'\nmonitor_path = '/opt/conmon'\n"},
		changed: files{hookJSON: activeHook, crioConf: "[crio.runtime]\n" + usualHookDirs + "\n[crio.runtime.runtimes.gpuhook]\n" +
			"monitor_path = \"/opt/conmon\"\nruntime_path = \"@/bin/gpuhook-runtime\"\nruntime_root = \"/run/crio-gpuhook\"\nruntime_type = \"oci\"\n"},
	},
}

func TestConfigureAndUnconfigure(t *testing.T) {
	for _, tc := range configurations {
		t.Run(tc.name, func(t *testing.T) {
			m := newMachine(t, tc.before)
			original := m.tree()

			dry := tc.request
			dry.DryRun = true
			planned := m.configure(dry)
			m.compare("dry run", m.tree(), original)

			report := m.configure(tc.request)
			m.compare("configure", m.settings(), with(original, tc.changed))
			if report.Diff() != planned.Diff() {
				t.Errorf("the dry run showed\n%s\nbut the run did\n%s", planned.Diff(), report.Diff())
			}
			if warnings := strings.Join(report.Warnings, "\n"); !strings.Contains(warnings, tc.warning) || tc.warning == "" && warnings != "" {
				t.Errorf("got warnings %q, want %q", warnings, tc.warning)
			}

			configured := m.tree()
			m.configure(tc.request)
			m.compare("second run", m.tree(), configured)

			m.unconfigure(Removal{Engine: tc.request.Engine, Config: tc.request.Config})
			m.compare("unconfigure", m.tree(), original)
		})
	}
}

func TestRefusalsChangeNothing(t *testing.T) {
	for _, tc := range []struct {
		request Request
		before  files
		want    string
	}{
		{Request{Engine: Docker}, files{daemonJSON: "{\n\"a\": 1,\n}"}, "@/etc/docker/daemon.json: line 2: JSON allows no comma before '}'"},
		{Request{Engine: Docker}, files{daemonJSON: "{\n\"runtimes\": []}"}, "daemon.json: line 2: runtimes must be a table"},
		{Request{Engine: Docker}, files{daemonJSON: `{"runtimes": {"gpuhook": {"runtimeType": "x"}}}`}, "line 1: runtime gpuhook is a containerd shim"},
		{Request{Engine: Docker}, files{daemonJSON + "/x": ""}, "not a regular file"},
		{Request{Engine: Docker}, files{daemonJSON: strings.Repeat(" ", maxFileSize+1)}, "larger than 4 MiB"},
		{Request{Engine: Docker, DropIn: "x"}, nil, "docker reads no drop-in files"},
		{Request{Engine: Docker, Name: "runc"}, nil, `runtime name "runc"`},
		{Request{Engine: Docker, Program: "absent"}, nil, "find program absent"},
		{Request{Engine: "lxc"}, nil, `unknown engine "lxc"`},
		{Request{Engine: Containerd}, files{configTOML: "\nversion = 5"}, "line 2: version 5: gpuhook knows"},
		{Request{Engine: Containerd}, files{configTOML: "version = '2'"}, "without quotes"},
		{Request{Engine: Containerd}, files{configTOML: runcHandler(cri2)}, `make "version = 2" its first line`},
		{Request{Engine: Containerd}, files{configTOML: "version = 2\nimports = ['@/i']", "i": "\n[x"}, "@/i: line 2: "},
		{Request{Engine: Containerd}, files{configTOML: "version = 3\n" + cri3 + ".containerd.runtimes.gpuhook.runtime_type = 'kata'"}, "has the type kata"},
		{Request{Engine: Containerd}, files{configTOML: "version = 2" + strings.Replace(systemdRunc(cri2), "true", "'true'", 1)}, "line 5: SystemdCgroup must be"},
		{Request{Engine: Podman}, files{hookJSON: "{"}, "gpuhook.json: line 1: "},
		{Request{Engine: CRIO}, files{crioConf: "crio = 1"}, "line 1: crio must be a table"},
	} {
		m := newMachine(t, tc.before)
		original := m.tree()
		if _, err := m.Configure(tc.request); err == nil || !strings.Contains(m.shorten(err.Error()), tc.want) {
			t.Errorf("got %v, want %s", err, tc.want)
		}
		m.compare(tc.want, m.tree(), original)
	}
}

func TestASecondRunFollowsTheCgroupDriver(t *testing.T) {
	m := newMachine(t, files{configTOML: "version = 2\n" + runcHandler(cri2)})
	m.configure(Request{Engine: Containerd})
	m.edit(configTOML, runcHandler(cri2), systemdRunc(cri2))
	m.configure(Request{Engine: Containerd})
	if got, want := m.tree()[configTOML], "version = 2\n"+systemdRunc(cri2)+ourHandler(cri2, "SystemdCgroup = true\n"); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestAPlainUsersPodman(t *testing.T) {
	m := newMachine(t, files{"etc/containers/containers.conf": "engine.hooks_dir = ['/a']", "home/.profile": ""})
	m.UserConfig = m.root + "/home/.config"
	original := m.tree()
	m.configure(Request{Engine: Podman})
	m.compare("configure", m.settings(), with(original, files{
		"home/.config/containers/oci/hooks.d/gpuhook.json": activeHook,
		"home/.config/containers/containers.conf.d/99-gpuhook.conf": "[engine]\n" +
			"hooks_dir = [\"/a\", \"@/home/.config/containers/oci/hooks.d\"]\n" + podmanRuntime,
	}))
	m.unconfigure(Removal{})
	m.compare("unconfigure", m.tree(), original)
}

func TestLinksAndModesAreKept(t *testing.T) {
	m := newMachine(t, files{"managed/daemon.json": "{ }"})
	target, link, dangling := m.root+"/managed/daemon.json", m.root+"/link", m.root+"/dangling"
	m.must(os.Chmod(target, 0o640))
	m.must(os.Symlink("managed/daemon.json", link))
	m.must(os.Symlink("new/daemon.json", dangling))
	original := m.tree()
	defer unix.Umask(unix.Umask(0o077))

	report := m.configure(Request{Engine: Docker, Config: link})
	m.configure(Request{Engine: Docker, Config: dangling})
	for path, want := range map[string]string{
		link: "Lrwxrwxrwx", dangling: "Lrwxrwxrwx", target: "-rw-r-----", report.Files[0].Backup: "-rw-------",
		m.root + "/new": "drwxr-xr-x", m.root + "/new/daemon.json": "-rw-r--r--",
	} {
		info, err := os.Lstat(path)
		if m.must(err); info.Mode().String() != want {
			t.Errorf("%s has mode %s, want %s", path, info.Mode(), want)
		}
	}
	if backup, err := os.ReadFile(report.Files[0].Backup); err != nil || string(backup) != "{ }" {
		t.Errorf("backup: %q, %v", backup, err)
	}
	m.unconfigure(Removal{})
	m.compare("unconfigure", m.tree(), original)
}

func TestThePackagedHookIsTheActiveOneSwitchedOff(t *testing.T) {
	packaged, err := os.ReadFile("../../../../packaging/hooks.d/gpuhook.json")
	if err != nil {
		t.Fatal(err)
	}
	inactive := strings.Replace(string(packaged), "/usr/bin/gpuhook", "@/bin/gpuhook", 1)
	m := newMachine(t, files{hookJSON: inactive})
	m.configure(Request{Engine: Podman})
	if got, want := m.tree()[hookJSON], strings.Replace(inactive, `"always": false`, `"always": true`, 1); got == inactive || strings.Join(strings.Fields(got), "") != strings.Join(strings.Fields(want), "") {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}
