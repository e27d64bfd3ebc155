package cmdline

import (
	"slices"
	"strings"
	"testing"
)

func TestValues(t *testing.T) {
	args := strings.Fields("run -n= --name a --names=x -n=b=c --name")
	if got, want := Values(args, "-n", "--name"), []string{"", "a", "b=c", ""}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if first, missing := Value(args, "-n", "--name"), Value(args, "-x"); first != "a" || missing != "" {
		t.Errorf("got %q and %q", first, missing)
	}
}
