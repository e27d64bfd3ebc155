package spec

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
)

func writeBundle(t *testing.T, dir, config string) string {
	t.Helper()
	if err := os.MkdirAll(dir, 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(dir, "config.json"), []byte(config), 0o640); err != nil {
		t.Fatal(err)
	}
	return dir
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func someEdits(minors ...int64) Edits {
	e := Edits{Env: []string{"USER=1"}, ShmSizeWas: "size=64m", ShmSize: "size=1g", Stage: CreateRuntime}
	e.Hook = Hook("/"+HookName, e.Stage, nil)
	for _, minor := range minors {
		major := int64(195)
		e.Devices = append(e.Devices, specs.LinuxDevice{Path: fmt.Sprint("/dev/nvidia", minor), Type: "c", Major: major, Minor: minor})
		e.Rules = append(e.Rules, specs.LinuxDeviceCgroup{Allow: true, Type: "c", Major: &major, Minor: &minor, Access: "rwm"})
	}
	return e
}

// checkConfig holds Config, which Apply edits by hand, to what the text says.
func checkConfig(t *testing.T, b *Bundle) {
	t.Helper()
	var reread Bundle
	must(t, reread.parse(b.JSON()))
	got, err := json.Marshal(b.Config)
	must(t, err)
	want, err := json.Marshal(reread.Config)
	must(t, err)
	if string(got) != string(want) {
		t.Fatalf("Config is\n%s\nbut the text says\n%s", got, want)
	}
}

// Save takes another way for a file that an engine has just written.
func TestApplyKeepsUnknownJSON(t *testing.T) {
	for _, age := range []time.Duration{0, time.Hour} {
		t.Run(age.String(), func(t *testing.T) { testApplyAndSave(t, time.Now().Add(-age)) })
	}
}

func testApplyAndSave(t *testing.T, written time.Time) {
	dir := writeBundle(t, t.TempDir(), `{"future": 18446744073709551615, "process": {"env": ["A=<é>"], "z": 1.50},
"mounts": [{"destination": "/dev/shm", "options": ["size=64m"], "new": {}}],
"hooks": {"prestart": [{"path": "/bin/nvidia-container-runtime-hook"}, {"path": "/other", "x": 1}]}, "linux": null}`)
	must(t, os.Chtimes(dir+"/config.json", written, written))
	b, err := ReadBundle(dir)
	must(t, err)
	must(t, b.Apply(someEdits(2)))
	checkConfig(t, b)
	must(t, b.Save())
	got, err := os.ReadFile(dir + "/config.json")
	must(t, err)
	want := `{"future": 18446744073709551615, "process": {"env": ["A=<é>","USER=1"], "z": 1.50},
"mounts": [{"destination": "/dev/shm", "options": ["size=1g"], "new": {}}],
"hooks": {"prestart": [{"path": "/other", "x": 1}],"createRuntime":[{"path":"/gpuhook-prestart","args":["gpuhook-prestart","createRuntime"],"env":["LC_ALL=C","GOMAXPROCS=1"]}]}, ` +
		`"linux": {"devices":[{"path":"/dev/nvidia2","type":"c","major":195,"minor":2}],"resources":{"devices":[{"allow":true,"type":"c","major":195,"minor":2,"access":"rwm"}]}}}`
	if string(got) != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
	info, err := os.Stat(dir + "/config.json")
	must(t, err)
	if files, _ := os.ReadDir(dir); len(files) != 1 || info.Mode() != 0o640 {
		t.Errorf("mode %v, files %v", info.Mode(), files)
	}
}

// Whatever a spec holds, even the very entries that we add, editing it again
// changes nothing and reverting gives it back.
func TestEditsAreIdempotentAndLoseNothing(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	minors := func() (list []int64) {
		for range random.IntN(4) {
			list = append(list, random.Int64N(3))
		}
		return list
	}
	decoded := func(data []byte) (v any) {
		must(t, json.Unmarshal(data, &v))
		return v
	}
	for range 300 {
		own := someEdits(append(minors(), 9)...)
		original, err := json.MarshalIndent(map[string]any{
			fmt.Sprint("unknown", random.Int()): []any{random.Float64(), nil, `"\`},
			"process":                           map[string]any{"env": own.Env[:random.IntN(2)], "x": true},
			"mounts":                            []any{map[string]any{"destination": "/dev/shm", "options": []string{"size=64m"}, "y": 1}},
			"hooks":                             map[string]any{"createRuntime": []any{own.Hook}},
			"linux":                             map[string]any{"devices": own.Devices, "resources": map[string]any{"devices": own.Rules}},
		}, "", strings.Repeat(" ", random.IntN(3)))
		must(t, err)
		b := &Bundle{}
		must(t, b.parse(original))
		edits, err := someEdits(minors()...).Revertible()
		must(t, err)
		var rounds []any
		for range 2 {
			must(t, b.Apply(edits))
			checkConfig(t, b)
			rounds = append(rounds, decoded(b.JSON()))
			found, err := b.Revert()
			must(t, err)
			if !found || !reflect.DeepEqual(decoded(b.JSON()), decoded(original)) {
				t.Fatalf("reverted to\n%s\nfrom\n%s", b.JSON(), original)
			}
		}
		if !reflect.DeepEqual(rounds[0], rounds[1]) {
			t.Fatalf("a second edit differs: %v", rounds)
		}
	}
}

func TestRevertKeepsWhatWasChangedSince(t *testing.T) {
	b := &Bundle{}
	must(t, b.parse([]byte(`{"process":{"env":[ ]}}`)))
	edits := someEdits(0, 1)
	edits.Env = append(edits.Env, "DIR=/home/j\xf6rg")
	edits, err := edits.Revertible()
	must(t, err)
	must(t, b.Apply(edits))
	// One entry is only spelt anew.
	changed := strings.NewReplacer("USER=1", "USER=2", "/dev/nvidia0", "/dev/mine", `"/dev/nvidia1"`, ` "\/dev/nvidia1"`).Replace(string(b.JSON()))
	must(t, b.parse([]byte(changed)))
	_, err = b.Revert()
	must(t, err)
	want := `{"process":{"env":["USER=2"]},"linux":{"devices":[{"path":"/dev/mine","type":"c","major":195,"minor":0}],"resources":{"devices":[]}},"hooks":{"createRuntime":[]}}`
	if string(b.JSON()) != want {
		t.Errorf("got\n%s\nwant\n%s", b.JSON(), want)
	}
}

func TestRefusedEditsChangeNothing(t *testing.T) {
	for config, want := range map[string]string{
		`{"Process":{"env":["A=1"]}}`:                                       "process.env is repeated, or spelt in another letter case",
		`{"hooks":{"createRuntime":[],"createRuntime":[]}}`:                 "hooks.createRuntime is repeated",
		`{"linux":{"devices":[],"devices":[{"path":"/dev/a"}]}}`:            "linux.devices is repeated",
		`{"process":{"env":[` + strings.Repeat(`"",`, maxItems-1) + `""]}}`: `"env" has more entries than the limit`,
	} {
		b := &Bundle{}
		must(t, b.parse([]byte(config)))
		if err := b.Apply(someEdits(0)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q: got %v; want %q", config, err, want)
		}
		if string(b.JSON()) != config {
			t.Errorf("%.60q became %.200q", config, b.JSON())
		}
		checkConfig(t, b)
	}
}

func TestMalformedBundles(t *testing.T) {
	for config, want := range map[string]string{
		"":                              "empty",
		"[]":                            "a JSON array, but an object is needed",
		"{\n\"process\": {,}}":          "line 2: invalid character ','",
		"{\n\n\"mounts\": 7}":           "line 3: Mounts cannot be a JSON number",
		strings.Repeat(" ", 5e6) + "{}": "larger than the limit of 4 MiB",
		`{"linux":{"resources":{"devices":[` + strings.Repeat("{},", maxItems) + "{}]}}}": `"devices" has more entries than the limit`,
	} {
		_, err := ReadBundle(writeBundle(t, t.TempDir(), config))
		if err == nil || !strings.Contains(strings.ToLower(err.Error()), strings.ToLower(want)) {
			t.Errorf("%.40q: got %v; want %q", config, err, want)
		}
	}
}

func TestKubernetesAnnotationsCountOnlyUnderCRI(t *testing.T) {
	const config = `{"annotations": {"io.kubernetes.cri.sandbox-namespace": "ml", "io.kubernetes.cri.container-type": "sandbox"}}`
	for dir, trusted := range map[string]bool{"task/k8s.io/id": true, "task/moby/id": false, "containers/id/userdata": false} {
		b, err := ReadBundle(writeBundle(t, filepath.Join(t.TempDir(), dir), config))
		must(t, err)
		if (b.Namespace == "ml") != trusted || b.Sandbox != trusted {
			t.Errorf("%s: namespace %q, sandbox %v", dir, b.Namespace, b.Sandbox)
		}
	}
}
