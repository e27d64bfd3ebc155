package main

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// The shim runs for every call of the runtime, and a larger program starts more slowly.
// It imports the applier by way of package hook, so it depends on the linker to drop that.
func TestShimLinksNoApplier(t *testing.T) {
	program := filepath.Join(t.TempDir(), "shim")
	if out, err := exec.CommandContext(t.Context(), "go", "build", "-o", program, ".").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	symbols, err := exec.CommandContext(t.Context(), "go", "tool", "nm", program).Output()
	if err != nil {
		t.Fatal(err)
	}
	if !strings.Contains(string(symbols), "/hook/internal/plan.planSpec") {
		t.Fatal("the planner is not among the symbols, so they show nothing")
	}
	for line := range strings.Lines(string(symbols)) {
		if strings.Contains(line, " T ") && (strings.Contains(line, "/hook/internal/apply.") || strings.Contains(line, "/plan.planContainer")) {
			t.Errorf("the shim links %s", line)
		}
	}
}
