package main

import (
	"slices"
	"strings"
	"testing"
)

func FuzzCall(f *testing.F) {
	for _, seed := range []string{"--log l create --bundle=b id", "run -b/p -f c id", "--root", "-- - -b", "kill create 9"} {
		f.Add(seed, "create", false)
		f.Add(seed, "create", true)
	}
	f.Fuzz(func(t *testing.T, line, value string, crun bool) {
		args := strings.Split(line, " ")
		c := parseCall(args, crun)
		if c.command != "" && args[len(c.globals)] != c.command || !strings.HasSuffix(args[c.configAt], c.config) {
			t.Errorf("got %+v", c)
		}
		// A flag's value is never taken for the command, however it is spelled.
		if d := parseCall(slices.Concat([]string{"--root", value}, args), crun); d.command != c.command || d.bundle != c.bundle || d.id != c.id {
			t.Errorf("after --root %q: got %+v, want %+v", value, d, c)
		}
	})
}
