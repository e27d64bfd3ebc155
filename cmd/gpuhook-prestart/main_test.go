package main

import (
	"os/exec"
	"strings"
	"testing"
)

// The hook and the shim start for every container, and the hook may get an image's environment.
func TestHookAndShimLinkNoFramework(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".", "../gpuhook-runtime").Output()
	if err != nil {
		t.Fatal(err)
	}
	for name := range strings.FieldsSeq(string(out)) {
		for _, heavy := range []string{"github.com/spf13/", "github.com/containerd/", "k8s.io/", "google.golang.org/", "net/http"} {
			if strings.HasPrefix(name, heavy) {
				t.Errorf("%s is linked", name)
			}
		}
	}
}
