package settings

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/gpuhook/gpuhook/spec"
)

// load reads two texts as our file and the toolkit's. An empty one is no file.
// The files' names are cut to "ours" and "theirs" in the result.
func load(t testing.TB, ours, theirs string) (s Settings, problem string) {
	t.Helper()
	dir := t.TempDir() + "/"
	for name, text := range map[string]string{"ours": ours, "theirs": theirs} {
		if text == "" {
			continue
		}
		if err := os.WriteFile(dir+name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	s, err := Load([]string{dir + "ours"}, []string{dir + "theirs"})
	s.File, s.ToolkitFile = "", ""
	for i, note := range s.Notes {
		s.Notes[i], _, _ = strings.Cut(note, " ")
	}
	if err != nil {
		problem = strings.ReplaceAll(err.Error(), dir, "")
	}
	return s, problem
}

func check(t *testing.T, ours, theirs string, change func(*Settings)) {
	t.Helper()
	want := Defaults()
	change(&want)
	if got, problem := load(t, ours, theirs); problem != "" || !reflect.DeepEqual(got, want) {
		t.Errorf("%q over %q: %s\ngot  %+v\nwant %+v", ours, theirs, problem, got, want)
	}
}

const sample = `# Réglages, 設定
[request]
environment = "privileged"
allowed-capabilities = ["compute", "utility"]

[nvml]
remember = "90s"

[nvtx]
folder = "/opt/données/頭"

[shm]
size = "2g"
`

func TestFileAsEditorsSaveIt(t *testing.T) {
	for _, text := range []string{
		sample,
		"\ufeff" + sample,
		strings.ReplaceAll(sample, "\n", "\r\n"),
		strings.ReplaceAll(strings.ReplaceAll(sample, " = ", "\t=\t"), "\n", " \t\n\t"),
		strings.TrimSpace(sample),
		strings.ReplaceAll(sample, `"`, `'`),
	} {
		check(t, text, "", func(s *Settings) {
			s.Request.Environment, s.Request.AllowedCapabilities = spec.TrustPrivileged, []string{"compute", "utility"}
			s.NVML.Remember.Duration, s.NVTX.Folder, s.Shm.Size.Bytes = 90*time.Second, "/opt/données/頭", 2<<30
		})
	}
	for _, text := range []string{"", "\n", "\ufeff", "# nothing\r\n[request]\r\n"} {
		check(t, text, text, func(*Settings) {})
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"[request]\nenvronmnt = 'never'":           `line 2: unknown key "request.envronmnt"; the nearest is "request.environment"`,
		"[request]\nvolume_mounts = true":          `the nearest is "request.volume-mounts"`,
		"[driver]\r\n\r\nfailed = 'skip'":          `line 3: unknown key "driver.failed"; the nearest is "devices.failed"`,
		"environment = 'never'":                    `the nearest is "request.environment"`,
		"[requests]\noptional = true":              `line 1: unknown key "requests"; the nearest is "request"`,
		"[request]\noptional = 'true'":             `line 2: expected true or false, without quotes, not this string: "optional = 'true'"`,
		"[runtime]\nprograms = 'crun'":             `line 2: expected a list such as ["a", "b"], not this string`,
		"[log]\nlevel = 3":                         `line 2: expected text in quotes, not this integer`,
		"request = 1":                              `line 1: expected a table`,
		"[log]\nlevel = debug":                     `line 2: `,
		"[log]\nlevel = “debug”":                   `line 2: U+201C is a no-break space or a typographic quote`,
		"[log]\nlevel =\u00a0'debug'":              `line 2: U+00A0 is a no-break space`,
		"[log]\nlevel = 'info'\nlevel = 'debug'":   `level is already defined`,
		"[nvml]\ntimeout = 30":                     `"30" is not a length of time`,
		"[nvml]\ntimeout = '-1s'":                  `line 2: "-1s" is not a length of time`,
		"[shm]\nsize = '1,5g'":                     `line 2: "1,5g" is not a size`,
		"[shm]\nsize = '9999999999t'":              `is not a size`,
		"[request]\nenvironment = 'no'":            `[request] environment: "no" is not one of ["always" "privileged" "never"]`,
		"[driver]\nroot = '~/driver'":              `[driver] root: "~/driver" is not an absolute path`,
		"[runtime]\nprograms = []":                 `[runtime] programs is empty`,
		"[toolkit]\nconfig = '/nonexistent/x'":     `/nonexistent/x does not exist`,
		"\xff\xfe[\x00":                            "UTF-16; save it as UTF-8",
		"# caf\xe9":                                "line 1: ",
		strings.Repeat("# padding ....\n", 80_000): "larger than the limit",
	} {
		s, problem := load(t, text, "")
		if !strings.HasPrefix(problem, "read settings ours: ") || !strings.Contains(problem, want) {
			t.Errorf("%.60q: got %q, want %q", text, problem, want)
		}
		if !reflect.DeepEqual(s.Request, Defaults().Request) {
			t.Errorf("%.60q: got the policy %+v", text, s.Request)
		}
	}
}

func TestMistakeKeepsTheRuntime(t *testing.T) {
	s, problem := load(t, "runtime.programs = ['crun']\nlog.levl = 'info'", "")
	if problem == "" || !reflect.DeepEqual(s.Runtime.Programs, []string{"crun"}) {
		t.Errorf("got %v, %q", s.Runtime.Programs, problem)
	}
	s, problem = load(t, "log.levl = 'info'", "nvidia-container-runtime.runtimes = ['crun']")
	if problem == "" || !reflect.DeepEqual(s.Runtime.Programs, []string{"crun"}) {
		t.Errorf("the toolkit's choice: got %v, %q", s.Runtime.Programs, problem)
	}
}

func TestFirstFileThatExistsCounts(t *testing.T) {
	dir := t.TempDir()
	second := filepath.Join(dir, "second")
	if err := os.WriteFile(second, []byte("request.optional = true"), 0o600); err != nil {
		t.Fatal(err)
	}
	if s, err := Load([]string{filepath.Join(dir, "first"), second}, nil); err != nil || s.File != second || !s.Request.Optional {
		t.Errorf("got %+v, %v", s, err)
	}
	if _, err := Load([]string{dir, second}, nil); err == nil || !strings.Contains(err.Error(), "is a directory") {
		t.Errorf("a folder in the file's place: got %v", err)
	}
}

func FuzzLoad(f *testing.F) {
	f.Add(sample, toolkitSample)
	f.Add("[[driver.extra]]\ncapability = 'video'\nlibraries = ['libx']", "features = 1")
	f.Add("cache.allow-shared = [{}]", "[[nvidia-container-runtime.runtimes]]")
	f.Fuzz(func(t *testing.T, ours, theirs string) {
		// The fuzzer must not have other files of this machine read.
		if strings.Contains(strings.ToLower(ours), "config") {
			t.Skip()
		}
		s, problem := load(t, ours, theirs)
		if err := s.validate(); err != nil || len(s.Runtime.Programs) == 0 {
			t.Errorf("unusable settings, beside the error %q: %v", problem, err)
		}
	})
}
