package main

import (
	"fmt"
	"strings"
	"testing"
)

// The lines that runc and crun take are tried on them, in tests/core. These are
// the ones that need another runtime, or CRIU.
func TestCallsOfOtherRuntimesAndCommands(t *testing.T) {
	for _, c := range []struct {
		line string
		crun bool
		want string
	}{
		{"--platform systrap run --bundle b id", false, "run b id"},
		{"-network none --nvproxy --overlay2 root:self -ignore-cgroups create -bundle b id", false, "create b id"},
		{"--rootless run -detach --bundle=b id", false, "run b id"},
		{"--debug-command run --debug-log create state id", false, "state  id"},
		{"--host-uds create kill id", false, "kill  id"},
		{"--nvproxy do run", false, "do  run"},
		{"--nvproxy kill create 9", false, "kill  create"},
		{"restore -bundle b -background id", false, "restore b id"},
		{"-r /run/youki -s create -b b id", false, "create b id"},
		{"restore --im -b --f --bu b id", true, "restore b id"},
		{"checkpoint --ima images --leave id", true, "checkpoint  id"},
		{"run -bundle id", true, "run undle id"},
		{"run -b=b id", true, "run =b id"},
		{"run -db/ id", false, "run / id"},
	} {
		call := parseCall(strings.Fields(c.line), c.crun)
		if got := fmt.Sprintf("%s %s %s", call.command, call.bundle, call.id); got != c.want || call.help {
			t.Errorf("%s: got %+v, want %s", c.line, call, c.want)
		}
	}
}
