package cdihook

import (
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/gpuhook/gpuhook/hook"
)

func TestParseCall(t *testing.T) {
	for line, want := range map[string]hook.Foreign{
		"create-symlinks --link a::b --link=c::/d,e::/f":         {Links: []hook.Link{{Target: "a", Path: "/b"}, {Target: "c", Path: "/d"}, {Target: "e", Path: "/f"}}},
		`update-ldcache --ldconfig-path --x --folder "/a,b",c`:   {LibraryDirs: []string{"/a,b", "/c"}},
		"create-soname-symlinks --folder= --":                    {},
		"enable-cuda-compat --host-driver-version=535.1":         {ForwardCompat: true},
		"enable-cuda-compat --cuda-compat-container-root /other": {},
		"chmod --mode 1 --path /a --mode=750 --path /b":          {Chmod: []string{"/a", "/b"}, Mode: 0o750},
	} {
		if got, err := parseCall(strings.Fields(line)); err != nil || !reflect.DeepEqual(got.Foreign, want) {
			t.Errorf("%s: got %+v, %v", line, got.Foreign, err)
		}
	}
}

func TestBadCalls(t *testing.T) {
	const unsupported = "; gpuhook, which provides this hook, does not support it"
	for line, want := range map[string]string{
		"create-symlinks --csv-filename=a":  "unknown flag: --csv-filename" + unsupported,
		"update-application-profile --link": "unknown flag: --link" + unsupported,
		"create-symlinks -link a::b":        "unknown shorthand flag: 'l' in -link" + unsupported,
		"create-symlinks --link":            "flag needs an argument: --link" + unsupported,
		`chmod --path a"b`:                  `invalid argument "a\"b" for "--path" flag: parse error on line 1, column 2: bare " in non-quoted-field` + unsupported,
		"chmod stray --mode 7":              `unexpected argument "stray"`,
		"chmod --mode 7 -- --path":          `unexpected argument "--path"`,
		"chmod --path /a":                   `--mode "" is not an octal number up to 777`,
		"chmod --mode 7 --path /a,":         "--path is empty",
	} {
		if _, err := parseCall(strings.Fields(line)); err == nil || err.Error() != want {
			t.Errorf("%s: got %v; want %s", line, err, want)
		}
	}
}

// The two names lead to two programs, and another installation's calls are not ours to count on.
func TestLastOfOurCallsActsForBothNames(t *testing.T) {
	dir, other := t.TempDir(), t.TempDir()
	for link, program := range map[string]string{
		dir + "/nvidia-cdi-hook": dir + "/gpuhook-prestart", dir + "/nvidia-ctk": dir + "/gpuhook", other + "/nvidia-ctk": other + "/gpuhook",
	} {
		if err := os.WriteFile(program, nil, 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.Symlink(program, link); err != nil {
			t.Fatal(err)
		}
	}
	entry := func(dir, line string) specs.Hook {
		args := strings.Fields(line)
		return specs.Hook{Path: dir + "/" + args[0], Args: args}
	}
	hooks := &specs.Hooks{CreateContainer: []specs.Hook{
		entry(dir, "nvidia-ctk hook enable-cuda-compat"),
		entry(dir, "nvidia-cdi-hook update-ldcache --folder /a"),
		entry(other, "nvidia-ctk hook update-ldcache --folder /b"),
	}}
	for i, want := range []hook.Foreign{{}, {LibraryDirs: []string{"/a"}, ForwardCompat: true}} {
		args, _ := Arguments(hooks.CreateContainer[i].Args)
		own, _ := parseCall(args)
		if got, err := share(hooks, args, own.Foreign); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %+v, %v", args, got, err)
		}
	}
}
