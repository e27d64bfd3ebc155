package nri

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, file string) string {
	t.Helper()
	data, err := os.ReadFile(file)
	check(t, err)
	return string(data)
}

func newInstallation(t *testing.T) Installation {
	t.Helper()
	dir := t.TempDir()
	return Installation{From: t.TempDir(), Dir: dir + "/opt/bin", Settings: dir + "/new.toml", SettingsTarget: dir + "/etc/config.toml"}
}

// release makes every program, and the settings, say name.
func release(t *testing.T, in Installation, name string) {
	t.Helper()
	for _, program := range programs {
		check(t, os.WriteFile(filepath.Join(in.From, program), []byte(name), 0o755))
	}
	check(t, os.WriteFile(in.Settings, []byte("# "+name+"\n"), 0o644))
}

func TestProgramsAreNeverMissingOrOlderThanOneSeenBefore(t *testing.T) {
	in := newInstallation(t)
	release(t, in, "000")
	check(t, in.Run(io.Discard))
	done := make(chan struct{})
	var reader sync.WaitGroup
	defer reader.Wait()
	defer close(done)
	reader.Go(func() {
		for i, newest := 0, "000"; ; i++ {
			data, err := os.ReadFile(filepath.Join(in.Dir, programs[i%len(programs)]))
			if err != nil || string(data) < newest {
				t.Errorf("after release %s, read %q: %v", newest, data, err)
				return
			}
			newest = string(data)
			select {
			case <-done:
				return
			default:
			}
		}
	})
	for i := 1; i <= 20; i++ {
		release(t, in, fmt.Sprintf("%03d", i))
		check(t, in.Run(io.Discard))
	}
	check(t, in.Run(io.Discard))
	if now, before := read(t, in.Dir+"/gpuhook"), read(t, in.Dir+".previous/gpuhook"); now != "020" || before != "019" {
		t.Errorf("the node has release %s, and %s before it", now, before)
	}
}

func TestSettingsWrittenOnTheNodeAreKept(t *testing.T) {
	in := newInstallation(t)
	install := func(name, wantEnd string, wantSaved int) []string {
		t.Helper()
		release(t, in, name)
		check(t, in.Run(io.Discard))
		saved, err := filepath.Glob(in.SettingsTarget + ".saved-*")
		check(t, err)
		if got := read(t, in.SettingsTarget); !strings.HasSuffix(got, wantEnd) || len(saved) != wantSaved {
			t.Fatalf("after release %s the settings are %q, with copies %q", name, got, saved)
		}
		return saved
	}
	install("1", "# 1\n", 0)
	install("2", "# 2\n", 0)
	edited := read(t, in.SettingsTarget) + "# mine\n"
	check(t, os.WriteFile(in.SettingsTarget, []byte(edited), 0o644))
	install("2", "# mine\n", 0)
	if got := read(t, install("3", "# 3\n", 1)[0]); got != edited {
		t.Errorf("the copy holds %q, want %q", got, edited)
	}
}

func TestRefusedInstallChangesNothing(t *testing.T) {
	for want, spoil := range map[string]func(Installation) error{
		"line 1: unknown key": func(in Installation) error { return os.WriteFile(in.Settings, []byte("typo = 1"), 0o644) },
		"no such file":        func(in Installation) error { return os.Remove(in.From + "/gpuhook-runtime") },
		"is not gpuhook's":    func(in Installation) error { return os.WriteFile(in.Dir+"/runc", nil, 0o755) },
	} {
		in := newInstallation(t)
		release(t, in, "1")
		check(t, in.Run(io.Discard))
		release(t, in, "2")
		check(t, spoil(in))
		if err := in.Run(io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want one with %q", err, want)
		}
		if read(t, in.Dir+"/gpuhook") != "1" || !strings.HasSuffix(read(t, in.SettingsTarget), "# 1\n") {
			t.Errorf("%s: the node has changed", want)
		}
	}
}
