package faults

import (
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

// On a read-only mount the report shares its tmpfs with the driver, which the container must not be able to change.
func TestDriverIsReadOnlyThoughTheReportFails(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	b := h.NewBundle(simhost.BundleOptions{ReadOnlyMount: true, Env: []string{"NVIDIA_VISIBLE_DEVICES=0", "GPUHOOK_NVTX=off"}})
	// The limit has room for the loader cache, but not for the report's details.
	b.Spec.Hooks = &specs.Hooks{CreateRuntime: []specs.Hook{{
		Path: "/bin/sh", Env: []string{"LC_ALL=C"},
		Args: []string{"sh", "-c", "ulimit -f 8; exec " + simhost.BinDir + "/gpuhook-prestart createRuntime"},
	}}}
	if out := b.Sh(simhost.Via{}, "touch /dev/gpuhook/lib64/x 2>&1 || true"); !strings.Contains(out, "Read-only file system") {
		t.Errorf("the driver's directory took a file: %q", out)
	}
	if log := h.Syslog(); !strings.Contains(log, "file too large") {
		t.Errorf("the report did not fail:\n%s", log)
	}
}
