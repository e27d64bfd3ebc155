package devcgroup

import (
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/hook/internal/devrules"
)

// rulesOf reads rules such as "-a *:* rwm, +c 195:0 rw".
func rulesOf(text string) []specs.LinuxDeviceCgroup {
	rules := parseList(strings.ReplaceAll(text, ",", "\n"))
	for i, r := range rules {
		rules[i].Allow, rules[i].Type = r.Type[0] == '+', r.Type[1:]
	}
	return rules
}

func TestAllows(t *testing.T) {
	for rules, want := range map[string]bool{
		"":                                      false,
		"- *:* rwm":                             false,
		"+ *:* rwm":                             true,
		"+a -1:-1 rwm":                          true,
		"+a *:* m":                              false,
		"+a 1:3 rwm":                            false,
		"- *:* rwm, +c 195:2 rw":                true,
		"- *:* rwm, +c 195:2 mwr":               true,
		"- *:* rwm, +c 195:* rw":                true,
		"- *:* rwm, +c *:* m":                   false,
		"- *:* rwm, +b 195:2 rw":                false,
		"- *:* rwm, +c 195:3 rw":                false,
		"- *:* rwm, +c 2:195 rw":                false,
		"- *:* rwm, +c 195:2 r, +c 195:* w":     false,
		"+c 195:2 rw, - *:* rwm":                false,
		"+c 195:2 rw, -a 1:3 m":                 false,
		"+ *:* rwm, -c 195:2 w":                 false,
		"+ *:* rwm, -c 195:2 m":                 true,
		"+ *:* rwm, -c 195:3 rw, -b *:* rw":     true,
		"+ *:* rwm, -c 195:2 rw, +c 195:2 rw":   true,
		"+ *:* rwm, -c 195:* rw, +c 195:2 rw":   false,
		"+ *:* rwm, -c 195:* rw, + *:* rwm":     true,
		"- *:* rwm, -c 195:* rw, +c 195:2 rwm ": true,
	} {
		if got := devrules.Allows(rulesOf(rules), Device{Major: 195, Minor: 2}); got != want {
			t.Errorf("devrules.Allows(%s) = %v", rules, got)
		}
	}
}

func TestSpecEntries(t *testing.T) {
	got := specEntries(rulesOf("+c 9:9 rw, - *:* rwm, +c 1:2 rwm, +b 8:0 r, +c 3:* rw, +c *:5 rw, +c 4:1 rw, -c 4:1 w, +c 5:* r, -c 5:1 r"))
	want := []deviceAllow{{"/dev/char/1:2", "rwm"}, {"/dev/block/8:0", "r"}, {"char-3", "rw"}, {"/dev/char/4:1", "r"}}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestGrantLooksAtNothingWhenTheSpecSuffices(t *testing.T) {
	c := Container{PID: -1, CgroupsPath: "/docker/1", Rules: rulesOf("- *:* rwm, +c 195:2 rw")}
	if err := c.Grant([]Device{{Major: 195, Minor: 2}}); err != nil {
		t.Error(err)
	}
	if err := c.Grant([]Device{{Major: 195, Minor: 3}}); err == nil || !strings.Contains(err.Error(), "gpuhook-runtime") {
		t.Errorf("for a process that is not there, got %v", err)
	}
}

func TestOwnPath(t *testing.T) {
	const engine = "9:name=systemd:/a.slice/engine.service\n5:devices:/a.slice/engine.service\n0::/a.slice/engine.service\n"
	for _, tc := range []struct {
		container, runtime membership
		v2                 bool
		cgroupsPath, want  string
	}{
		{"6:name=devices:/no\n5:cpu,devices:/v1:a\n0::/v2:b\n", engine, false, "", "/v1:a"},
		{"5:devices:/v1\n0::/v2:b\n", engine, true, "", "/v2:b"},
		{"0::/v2\n", "0::/\n", false, "", ""},
		{engine, engine, false, "", ""},
		{engine, engine, true, "", ""},
		{"5:devices:/\n", engine, false, "", ""},
		{"0::/a\n", "0::/a/runtime\n", true, "", ""},
		{"0::/b.slice\n", engine, true, "b.slice:x:c", ""},
		{"0::/b.slice\n", engine, true, ":x:b.slice", "/b.slice"},
		{"9:name=systemd:/a.slice/c.scope\n5:devices:/a.slice\n", engine, false, "a.slice::c", "/a.slice/c.scope"},
		{"9:name=systemd:/a.slice/s.scope\n5:devices:/a.slice\n", "9:name=systemd:/a.slice/s.scope\n5:devices:/a.slice\n", false, "", ""},
	} {
		if got := ownPath(tc.container, tc.runtime, tc.v2, tc.cgroupsPath); got != tc.want {
			t.Errorf("%+v: got %q", tc, got)
		}
	}
}

func TestScopeOf(t *testing.T) {
	for _, tc := range []struct{ container, runtime, want string }{
		{"/a.slice/c.scope", "/a.slice/engine.service", "/a.slice/c.scope"},
		{"/a.slice/c.scope/container", "/a.slice/c.scope2", "/a.slice/c.scope"},
		{"/session.scope/c", "/session.scope", ""},
		{"/libpod.scope/payload", "/libpod.scope/runtime", ""},
		{"/outer.scope/docker/c", "/", ""},
		{"/a.slice/engine.service/c", "/", ""},
	} {
		if got := scopeOf(tc.container, tc.runtime); got != tc.want {
			t.Errorf("scopeOf(%s, %s) = %q, want %q", tc.container, tc.runtime, got, tc.want)
		}
	}
}

func TestReadsNumbers(t *testing.T) {
	for version, want := range map[string]bool{
		"systemd 219": false, "239 (239-78.el8)": false, "240": true, "v245": true, "252.39-1~deb12u1": true, "": true,
	} {
		if got := (scope{version: version}).readsNumbers(); got != want {
			t.Errorf("version %q: got %v", version, got)
		}
	}
}

// blinded allows major 1, as a kernel with net.core.bpf_jit_harden shows it.
var blinded = program{
	{opLoadWord, 1<<4 | 2, requestMajorAt, 0},
	{opMove, blindingRegister, 0, 1 ^ -0x5eed},
	{unix.BPF_ALU64 | unix.BPF_XOR, blindingRegister, 0, -0x5eed},
	{opJumpIfNot | unix.BPF_X, blindingRegister<<4 | 2, 2, 0},
	{opMove, 0, 0, 1},
	{op: opExit},
	{opMove, 0, 0, 0},
	{op: opExit},
}

func TestAllowing(t *testing.T) {
	p, err := blinded.allowing([]Device{{Major: 195, Minor: 2}, {Major: 120, Minor: 0}})
	if err != nil {
		t.Fatal(err)
	}
	if slices.ContainsFunc(p, func(in instruction) bool { return in.dst() > 9 || in.src() > 9 }) {
		t.Errorf("the kernel would refuse a register of %v", p)
	}
	const (
		char, block = unix.BPF_DEVCG_DEV_CHAR, unix.BPF_DEVCG_DEV_BLOCK
		read, mknod = unix.BPF_DEVCG_ACC_READ << 16, unix.BPF_DEVCG_ACC_MKNOD << 16
	)
	for request, want := range map[[3]uint32]bool{
		{char | readWrite, 195, 2}:  true,
		{char | read, 120, 0}:       true,
		{block | mknod, 1, 3}:       true,
		{char | mknod, 195, 2}:      false,
		{block | readWrite, 195, 2}: false,
		{char | readWrite, 195, 0}:  false,
		{char | readWrite, 120, 2}:  false,
	} {
		if got, err := p.run(request); got != want || err != nil {
			t.Errorf("request %#x: got %v, %v", request, got, err)
		}
	}
}

func TestRunRefusesWhatItCannotFollow(t *testing.T) {
	for name, first := range map[string]instruction{
		"call":         {op: unix.BPF_JMP | unix.BPF_CALL},
		"loop":         {op: unix.BPF_JMP | unix.BPF_JA, offset: -1},
		"past the end": {op: unix.BPF_JMP | unix.BPF_JA, offset: 5},
		"stack":        {op: opLoadWord, registers: 10 << 4, offset: -4},
		"addition":     {op: unix.BPF_ALU64 | unix.BPF_ADD},
	} {
		if _, err := (program{first, {op: opExit}}).run([3]uint32{}); err == nil {
			t.Errorf("%s: no error", name)
		}
	}
}

func FuzzProcFiles(f *testing.F) {
	f.Add("5:devices:/docker/1\n0::/init.scope\n")
	f.Add("c 1:3 rwm\nb *:* m\nc 195:* rw\n")
	f.Fuzz(func(t *testing.T, text string) {
		for _, v2 := range []bool{false, true} {
			if path := membership(text).devices(v2); !strings.Contains(text, path) || strings.Contains(path, "\n") {
				t.Errorf("path %q from %q", path, text)
			}
		}
		if devrules.Allows(append(parseList(text), rulesOf("-c 195:2 w")...), Device{Major: 195, Minor: 2}) {
			t.Errorf("%q outweighs a later denial", text)
		}
	})
}
