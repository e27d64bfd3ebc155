package differential

import (
	"strings"
	"testing"

	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

// Each script here must differ, so a comparison that has gone blind fails this test.
func TestDifferencesAreFound(t *testing.T) {
	t.Parallel()
	// These scripts do one thing with a GPU and another without.
	branch := func(with, without string) string {
		return "#: volume /data 0 755\n#: start 0\nif [ -e /dev/nvidiactl ]; then " + with + "; else " + without + "; fi"
	}
	h := newHost(t)
	for name, c := range map[string]struct{ script, request, want string }{
		"first-run check with GPUHOOK_CACHE=on": {"#: start 0\n[ -d ~/.cache ] || echo first run", "GPUHOOK_CACHE=on", `stdout: "first run\n" without`},
		"needless directory":                    {"#: env HF_HOME=/tmp/hf\n#: start 1000\ntrue", "GPUHOOK_CACHE=on", "/tmp/hf: nothing without"},
		"no help with GPUHOOK_CACHE=off":        {"#: start 12345\n#: unwritable always\nuse-caches", "GPUHOOK_CACHE=off", "was not provided"},

		"exit code":            {script: branch("exit 1", ":"), want: "exit code: 0 without a GPU, 1 with"},
		"stderr":               {script: branch("echo a >&2", ":"), want: "stderr: "},
		"variable":             {script: branch("echo USER=a", "echo USER=b"), want: "stdout: "},
		"content":              {script: branch("echo a >/f", "echo b >/f"), want: "/f: file"},
		"owner":                {script: branch("chown 1 /opt", ":"), want: "/opt: directory 0:0 0755 without a GPU, directory 1:0"},
		"directory of links":   {script: branch("chmod 775 /usr/bin", ":"), want: "/usr/bin: directory"},
		"group":                {script: branch("chgrp 1 /opt", ":"), want: "/opt: directory 0:0 0755 without a GPU, directory 0:1"},
		"mode":                 {script: branch("chmod +t /opt", ":"), want: "directory 0:0 1755 with"},
		"link":                 {script: branch("ln -s a /l", "ln -s b /l"), want: "/l: link"},
		"whiteout":             {script: branch("rm /etc/issue", ":"), want: "/etc/issue: file"},
		"replaced directory":   {script: branch("rm -r /opt/app; mkdir /opt/app", ":"), want: "/opt/app/models: directory"},
		"volume":               {script: branch(":", "touch /data/f"), want: "/data/f: file"},
		"restart":              {script: branch("test ! -e /data/f; touch /data/f", "touch /data/f"), want: "(restart): exit code"},
		"file among our links": {script: branch(":", "save /usr/bin/nvidia-smi"), want: "/usr/bin/nvidia-smi: file"},
		"lost write":           {script: "#: caches shared\n" + branch(":", "save ~/.triton/cache/k"), want: "/root/.triton/cache/k: file"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, err := parseScript(c.script)
			simtest.Check(t, err)
			v := s.variants()[0]
			v.via, v.request = simhost.Via{Door: simhost.CreateRuntime, Runtime: simhost.Crun}, strings.Fields(*request+" "+c.request)
			if found := strings.Join(h.compare(t, s, v), "\n"); !strings.Contains(found, c.want) {
				t.Errorf("want a difference with %q, got:\n%s", c.want, found)
			}
		})
	}
}
