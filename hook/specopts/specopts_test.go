package specopts

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/containerd/containerd/v2/pkg/oci"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/gpuhook/gpuhook/hook"
	"github.com/gpuhook/gpuhook/spec"
)

// installHook puts an empty hook first on PATH. These tests end before the driver is looked for.
func installHook(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, spec.HookName), nil, 0o755); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", dir)
}

func TestSpecThatAsksForNothingIsLeftAsItIs(t *testing.T) {
	check := func() {
		for name, build := range map[string]func() *oci.Spec{
			"20,001 arguments":   func() *oci.Spec { return &oci.Spec{Process: &specs.Process{Args: make([]string, 20001)}} },
			"a 5 MiB annotation": func() *oci.Spec { return &oci.Spec{Annotations: map[string]string{"a": strings.Repeat("x", 5<<20)}} },
			"what JSON changes":  func() *oci.Spec { return &oci.Spec{Hostname: "\xff", Mounts: []specs.Mount{}} },
		} {
			s := build()
			if err := WithRequestedGPUs()(t.Context(), nil, nil, s); err != nil || !reflect.DeepEqual(s, build()) {
				t.Errorf("%s: the spec has changed, or %v", name, err)
			}
		}
	}
	t.Setenv("PATH", "")
	check()
	installHook(t)
	check()
}

func TestRefusalsAreShort(t *testing.T) {
	installHook(t)
	long := strings.Repeat("\n", 70000)
	for want, process := range map[string]*specs.Process{
		"limit of 20000":  {Args: make([]string, 20001)},
		"limit of 64 KiB": {Env: []string{"NVIDIA_REQUIRE_" + long + "=" + long}},
	} {
		err := WithGPUs("0")(t.Context(), nil, nil, &oci.Spec{Process: process})
		if _, refused := errors.AsType[*hook.Refusal](err); !refused || !strings.Contains(err.Error(), want) ||
			len(err.Error()) > 4096 || strings.Contains(err.Error(), "\n") {
			t.Errorf("want a refusal of one line with %q, got %.200q", want, err)
		}
	}
}
