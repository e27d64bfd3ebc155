package nvml

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gpuhook/gpuhook/nvml/internal/procfs"
	"github.com/gpuhook/gpuhook/nvml/memo"
)

const oneGPU = `echo '{"version":1,"driverVersion":"535.1","gpus":[{"index":0,"minor":2}]}'`

func write(t testing.TB, path, text string) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o755)); err != nil {
		t.Fatal(err)
	}
}

// scripted returns a probe whose program is a shell script, and a count of its runs.
func scripted(t testing.TB, script string) (Probe, func() int) {
	program := filepath.Join(t.TempDir(), "probe")
	write(t, program, "#!/bin/sh\necho >>$0.runs\n"+script+"\n")
	return Probe{Program: program}, func() int {
		runs, _ := os.ReadFile(program + ".runs")
		return len(runs)
	}
}

func TestRunFailures(t *testing.T) {
	for script, want := range map[string]string{
		"echo no symbol >&2; exit 127": "exit status 127: no symbol",
		"kill -KILL $$":                "signal: killed, with no answer",
		"echo hello":                   "read its output",
		`echo '{"version":2}'`:         "prints format 2, not 1",
	} {
		p, _ := scripted(t, script)
		if _, err := p.Run(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", script, err, want)
		}
	}
	// A missing program must not pass for a host without a driver.
	if _, err := (Probe{}).Run(); errors.Is(err, ErrNoLibrary) || !strings.Contains(fmt.Sprint(err), "reinstall gpuhook") {
		t.Errorf("no program: %v", err)
	}
	p, _ := scripted(t, "exec sleep 600")
	p.Timeout = time.Millisecond
	if _, err := p.Run(); !errors.Is(err, ErrDeadline) {
		t.Errorf("silent program: %v", err)
	}
}

func TestChildInheritsNothing(t *testing.T) {
	t.Setenv("LD_PRELOAD", "x")
	p, _ := scripted(t, `echo "{\"version\":1,\"driverVersion\":\"$(pwd) ${LD_PRELOAD-unset} $*\"}"`)
	p.Library = "/lib/nvml.so"
	if inv, err := p.Run(); err != nil || inv.DriverVersion != "/ unset --timeout=1m0s --library=/lib/nvml.so" {
		t.Errorf("got %+v, %v", inv, err)
	}
}

func TestBefore(t *testing.T) {
	p, runs := scripted(t, oneGPU)
	dir, proc := memo.Dir{Path: t.TempDir() + "/memo", TTL: time.Hour}, t.TempDir()
	p.Before = func() error { return os.ErrInvalid }
	if _, err := p.recall(dir, nil, procfs.Root(proc)); !errors.Is(err, os.ErrInvalid) || runs() != 0 {
		t.Errorf("got %v after %d runs", err, runs())
	}
	// What Before changes is in the key, and a warm call does without it.
	calls := 0
	p.Before = func() error { calls++; write(t, proc+"/devices", "511 nvidia-uvm\n"); return nil }
	for range 2 {
		if _, err := p.recall(dir, nil, procfs.Root(proc)); err != nil || calls != 1 || runs() != 1 {
			t.Errorf("got %v after %d calls and %d runs", err, calls, runs())
		}
	}
}

func TestFailureIsSharedButNotRemembered(t *testing.T) {
	p, runs := scripted(t, `echo '{"version":1,"error":{"kind":"mismatch","message":"m"}}'`)
	dir, proc := memo.Dir{Path: t.TempDir() + "/memo", TTL: time.Hour}, procfs.Root(t.TempDir())
	if _, err := p.recall(dir, nil, proc); !errors.Is(err, ErrMismatch) || errors.Is(err, ErrNotLoaded) {
		t.Fatal(err)
	}

	// enough tells when a caller has begun, and the probe is held until all have.
	if err := dir.Store(inventoryEntry, p.key(proc), cachedReport{Report: &report{}, LibraryFingerprint: procfs.FileFingerprint("")}); err != nil {
		t.Fatal(err)
	}
	var begun, done sync.WaitGroup
	begun.Add(8)
	p.Before = func() error { begun.Wait(); return nil }
	for range 8 {
		done.Go(func() {
			arrive := sync.OnceFunc(begun.Done)
			if _, err := p.recall(dir, func(*Inventory) bool { arrive(); return false }, proc); !errors.Is(err, ErrMismatch) {
				t.Error(err)
			}
		})
	}
	done.Wait()
	if _, err := p.recall(dir, nil, proc); err != nil || runs() != 2 {
		t.Errorf("want the earlier inventory and 2 runs, got %v and %d", err, runs())
	}
}

func TestBrandName(t *testing.T) {
	for brand, want := range map[int]string{-1: "unknown", 0: "unknown", 2: "tesla", 7: "vapps", 14: "nvidia", 16: "titanrtx", 17: "unknown"} {
		if got := (GPU{Brand: brand}).BrandName(); got != want {
			t.Errorf("brand %d: got %s, want %s", brand, got, want)
		}
	}
}

func BenchmarkWarmRecall(b *testing.B) {
	proc := b.TempDir()
	write(b, proc+"/devices", "195 nvidia\n")
	write(b, proc+"/driver/nvidia/version", "NVRM version: 535.1\n")
	var gpus []string
	for i := range 8 {
		write(b, fmt.Sprintf("%s/driver/nvidia/gpus/0000:%02x:00.0/information", proc, i), "")
		write(b, fmt.Sprintf("%s/driver/nvidia/capabilities/gpu%d/mig/other", proc, i), "")
		gpus = append(gpus, fmt.Sprintf(`{"index":%d,"uuid":"GPU-%036[1]d","name":"NVIDIA A100-SXM4-40GB"}`, i))
	}
	p, _ := scripted(b, `echo '{"version":1,"gpus":[`+strings.Join(gpus, ",")+`]}'`)
	dir := memo.Dir{Path: b.TempDir() + "/memo", TTL: time.Hour}
	for b.Loop() {
		if _, err := p.recall(dir, nil, procfs.Root(proc)); err != nil {
			b.Fatal(err)
		}
	}
}
