package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/gpuhook/gpuhook/tests/assets"
	"github.com/gpuhook/gpuhook/tests/simhost"
)

// idlePath is an empty Go program. The baseline puts it in place of the shim and
// the hook, to show what starting them costs.
const idlePath = "/usr/local/libexec/idle"

func (r *rig) installIdle() error {
	checkout, err := assets.Checkout()
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "gpuhook-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	built := filepath.Join(dir, "idle")
	build := exec.Command("go", "-C", checkout+"/tests", "build", "-ldflags=-s -w -X main.runtime="+r.program(bare), "-o", built, "./bench/idle")
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("build the baseline's program: %w\n%s", err, out)
	}
	return r.CopyIn(built, idlePath)
}

// editForBaseline has the real shim edit a spec before the clock starts, so that
// the runtime does the same work for the baseline as it does for the shim.
func (r *rig) editForBaseline(b *simhost.Bundle) error {
	config, err := r.editOnly(b, r.program(shim))
	if err != nil {
		return err
	}
	return r.WriteFile(b.Dir+"/config.json", strings.ReplaceAll(config, simhost.BinDir+"/gpuhook-prestart", idlePath), 0o644)
}
