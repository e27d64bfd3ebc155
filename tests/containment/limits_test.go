package containment

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

const maxMemory = 64 << 10 // KiB

// checkMeasured checks a run under the wrapper. Its time is only logged.
func checkMeasured(t *testing.T, what string, r simhost.Result, exitCode int, message string) {
	t.Helper()
	var peak int
	var took string
	if _, err := fmt.Sscan(r.Stdout, &peak, &took); err != nil || peak > maxMemory ||
		r.ExitCode != exitCode || !strings.Contains(r.Stderr, message) || len(r.Stderr) > 8<<10 {
		t.Errorf("%s: want exit code %d, a short message with %q and at most %d KiB, got %.2000s", what, exitCode, message, maxMemory, r)
	}
	t.Logf("%s: %d MiB, %s", what, peak>>10, took)
}

func repeat(n int, format string) string {
	var b strings.Builder
	for i := range n {
		b.WriteString(strings.ReplaceAll(format, "#", fmt.Sprint(i)))
	}
	return b.String()
}

// Past a limit, a request is refused and any other container is left to the runtime.
func TestOversizedSpecIsRefused(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	installWrapper(t, h)
	h.WriteConfig(`runtime.programs = ["/bin/true"]`)
	withEnv := func(entries string) string { return `{"process":{"env":["` + gpu0 + `",` + entries + `]}}` }
	list := func(n int, item string) string { return "[" + strings.Repeat(item+",", n) + item + "]" }
	const state = `{"pid":2,"bundle":"/big"}`
	for name, c := range map[string]struct{ config, message string }{
		"a file of 1 TiB":        {`{"a":1}`, "limit of 4 MiB"},
		"a string of 80 MiB":     {`{"annotations":{"a":"` + strings.Repeat("x", 80<<20) + `"}}`, "limit of 4 MiB"},
		"many variables of ours": {`{"process":{"env":[` + repeat(5e5, `"NVIDIA_REQUIRE_#=cuda>99",`) + `""]}}`, "limit of 4 MiB"},
		"many hook arguments":    {`{"hooks":{"prestart":[{"args":` + list(1e6, `"--grant"`) + `}]}}`, "limit of 4 MiB"},
		"a million mounts":       {`{"mounts":` + list(1e6, "{}") + `}`, "than the limit of"},
		"a million variables":    {`{"process":{"env":` + list(1e6, `""`) + `}}`, "than the limit of"},
		"a million options":      {`{"mounts":[{"options":` + list(13e5, `""`) + `}]}`, "than the limit of"},
		"many long lists":        {`{"mounts":` + list(60, `{"options":`+list(19000, `""`)+`}`) + `}`, "than the limit of"},
		"one list many times":    {`{` + strings.Repeat(`"mounts":`+list(19000, "{}")+",", 60) + `"a":1}`, "than the limit of"},
		"many annotations":       {`{"annotations":{` + repeat(3e5, `"#":"",`) + `"a":""}}`, "than the limit of"},
		"deep nesting":           {`{"a":` + strings.Repeat("[", 2e6) + strings.Repeat("]", 2e6) + `}`, "exceeded max depth"},
		"a long variable":        {withEnv(`"NVIDIA_DRIVER_CAPABILITIES=` + strings.Repeat("a,", 19e5) + `"`), "limit of 64 KiB"},
		"a fault after escapes":  {`{"process":{"env":["A=\u003e` + strings.Repeat("\xffa", 2e6) + `"]},"hooks":7}`, "cannot be a JSON number"},
		"many devices":           {withEnv(`"NVIDIA_VISIBLE_DEVICES=` + repeat(12000, "#,") + `"`), "limit of 2048"},
		"many channels":          {withEnv(`"NVIDIA_IMEX_CHANNELS=` + repeat(12000, "#,") + `"`), "limit of 2048"},
		"many grants":            {`{"hooks":{"prestart":[{"path":"gpuhook-prestart","args":["--grant=` + repeat(55e4, "#,") + `"]}]}}`, "than the limit of"},
		"many long requirements": {withEnv(repeat(60, `"NVIDIA_REQUIRE_#=`+strings.Repeat("cuda>99 ", 8000)+`cuda>1",`) + `"NVIDIA_REQUIRE_X=cuda>99"`), "NVIDIA_REQUIRE_X"},
	} {
		check := func(config string, exitCode int, message string) {
			h.WriteFile("/big/config.json", config, 0o644)
			if name == "a file of 1 TiB" {
				h.Do(func() error { return os.Truncate("/big/config.json", 1<<40) })
			}
			r := h.Run(simhost.Cmd{Args: []string{wrapper, "measure", hookProgram, "createRuntime"}, Stdin: strings.NewReader(state)})
			checkMeasured(t, name+", hook", r, exitCode, message)
			r = h.Run(simhost.Cmd{Args: []string{wrapper, "measure", "gpuhook-runtime", "create", "--bundle", "/big", "big"}})
			checkMeasured(t, name+", shim", r, exitCode, message)
		}
		if !strings.Contains(c.config, gpu0) && name != "many grants" {
			check(c.config, 0, "")
			// The request comes after all else.
			c.config = strings.TrimSuffix(c.config, "}") + `,"process":{"env":["` + gpu0 + `"]}}`
		}
		check(c.config, 1, c.message)
	}
	h.WriteFile("/big/config.json", "{}", 0o644)
	huge := `{"annotations":{"a":"` + strings.Repeat("x", 80<<20) + `"},` + state[1:]
	checkMeasured(t, "a state of 80 MiB", h.Run(simhost.Cmd{Args: []string{wrapper, "measure", hookProgram, "createRuntime"}, Stdin: strings.NewReader(huge)}), 0, "")
	r := h.Run(simhost.Cmd{Args: []string{"sh", "-c", wrapper + " measure " + hookProgram + " createRuntime </dev/zero"}})
	checkMeasured(t, "an endless state", r, 1, "limit of 4 MiB")
}

// fullCache is a sound loader cache of that size, with as many entries as fit.
// All of them share one string of the given length.
func fullCache(size, length int) string {
	const header, entry = 48, 24
	n := (size - header - length - 1) / entry
	at := uint32(header + n*entry)
	data := []byte("glibc-ld.so.cache1.1")
	data, _ = binary.Append(data, binary.LittleEndian, [7]uint32{uint32(n), uint32(length + 1), 2})
	one, _ := binary.Append(nil, binary.LittleEndian, [6]uint32{0x303, at, at})
	return string(data) + string(bytes.Repeat(one, n)) + strings.Repeat("z", length) + "\x00"
}

func TestSlowPathsEnd(t *testing.T) {
	t.Parallel()
	// Each look-up on this PATH would take 80,000 steps, at each of its 60 missing folders.
	dirs := repeat(128, "/l0"+strings.Repeat("/m", 60)+"#:")
	s := newScene(t, profile{options: env(gpu0, "PATH="+dirs, "LD_LIBRARY_PATH="+dirs)})
	installWrapper(t, s.Host)
	s.prefix = []string{wrapper, "measure"}
	for i := range 39 {
		s.links[fmt.Sprint("/l", i)] = strings.Repeat("./", 2000) + fmt.Sprint("l", i+1)
	}
	s.hold(func(state []byte) {
		r, _ := s.prepare(state)
		checkMeasured(t, "long chains of links", r, 1, "limit of 200000 names")
	})
}

// An image's file is never a reason to refuse by its size alone: past its limit it is not read.
func TestOversizedImageFiles(t *testing.T) {
	t.Parallel()
	s := newScene(t, profile{options: simhost.BundleOptions{UID: 1000, Env: []string{gpu0}}})
	installWrapper(t, s.Host)
	s.prefix = []string{wrapper, "measure"}
	const limit = 8 << 20
	for name, c := range map[string]struct{ file, content, message string }{
		"a cache past the limit":       {"/etc/ld.so.cache", fullCache(limit+24, 8), "limit of 8192 KiB"},
		"a cache full of entries":      {"/etc/ld.so.cache", fullCache(limit, 8), ""},
		"a cache full of long names":   {"/etc/ld.so.cache", fullCache(limit, 4000), ""},
		"a cache with one huge name":   {"/etc/ld.so.cache", fullCache(limit, limit/2), ""},
		"a passwd past the limit":      {"/etc/passwd", strings.Repeat("\n", limit+1), ""},
		"a passwd full of near misses": {"/etc/passwd", strings.Repeat("1000::::::\n", limit/11), ""},
		"a passwd with a huge home":    {"/etc/passwd", "a:x:1000:1000::" + strings.Repeat("/a", limit/2-20) + ":\n", ""},
		"a musl path past the limit":   {"/etc/ld-musl-x86_64.path", strings.Repeat("/a:", 1<<20), "limit of 64 KiB"},
	} {
		s.hold(func(state []byte) {
			s.WriteFile(s.rootfs+c.file, c.content, 0o644)
			if strings.Contains(c.file, "musl") {
				s.WriteFile(s.rootfs+"/lib/ld-musl-x86_64.so.1", "", 0o755)
			}
			r, faults := s.prepare(state)
			if len(faults) > 0 {
				t.Errorf("%s: %q", name, faults)
			}
			checkMeasured(t, name, r, 0, c.message)
		})
	}
}
