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

// idlePath is the shim and the hook of the floor, a door that does no work.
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
		return fmt.Errorf("build the floor's program: %w\n%s", err, out)
	}
	return r.CopyIn(built, idlePath)
}

// editForFloor has the real shim edit a spec before the clock starts, so that
// the runtime has all the work that it has through the shim.
func (r *rig) editForFloor(b *simhost.Bundle) error {
	config, err := r.editOnly(b, r.program(shim))
	if err != nil {
		return err
	}
	return r.WriteFile(b.Dir+"/config.json", strings.ReplaceAll(config, simhost.BinDir+"/gpuhook-prestart", idlePath), 0o644)
}
