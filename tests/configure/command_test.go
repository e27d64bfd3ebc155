package configure

import (
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/tests/simhost"
)

func TestWhatTheUserSees(t *testing.T) {
	h := newHost(t)
	h.WriteFile(daemonJSON, "{\n  \"debug\": true\n}\n", 0o644)
	h.WriteFile("/tmp/bad.json", "{\n  \"debug\": true,\n}\n", 0o644)
	const restart = "Restart docker to apply this: systemctl restart docker\n"
	for _, step := range []struct {
		args           string
		status         int
		stdout, stderr string
	}{
		{"unconfigure --all", 0, "", ""},
		{"configure docker --dry-run", 0, `--- /etc/docker/daemon.json
+++ /etc/docker/daemon.json
@@ -1,3 +1,8 @@
 {
-  "debug": true
+  "debug": true,
+  "runtimes": {
+    "gpuhook": {
+      "path": "/usr/local/bin/gpuhook-runtime"
+    }
+  }
 }
`, ""},
		{"configure docker", 0, "Updated /etc/docker/daemon.json (backup: /var/lib/gpuhook/engines/daemon.json-5a7b8c1bcffb.backup)\n" + restart +
			"\"docker run --runtime gpuhook\" then works. \"docker run --gpus\" also needs the package\n" +
			"gpuhook-nvidia-compat, installed before that restart.\n", ""},
		{"configure docker", 0, "Nothing to change: docker already has the runtime gpuhook.\n", ""},
		{"unconfigure --all --name nvidia", 0, "", ""},
		{"unconfigure docker", 0, "Updated /etc/docker/daemon.json\n" + restart, ""},
		{"unconfigure docker", 0, "Nothing to undo in /etc/docker/daemon.json.\n", ""},
		{"configure docker --config /tmp/bad.json", 1, "", "gpuhook: /tmp/bad.json: line 2: JSON allows no comma before '}'\n"},
		{"configure", 2, "", "gpuhook: name one engine: docker, containerd, podman or crio\nRun 'gpuhook configure --help' for usage.\n"},
		{"unconfigure docker --all", 2, "", "gpuhook: --all takes neither an engine nor --config\nRun 'gpuhook unconfigure --help' for usage.\n"},
		{"__completeNoDesc configure c", 0, "containerd\ncrio\n:4\n", "Completion ended with directive: ShellCompDirectiveNoFileComp\n"},
	} {
		r := h.Run(simhost.Cmd{Args: strings.Fields("gpuhook " + step.args)})
		if r.ExitCode != step.status || r.Stdout != step.stdout || r.Stderr != step.stderr {
			t.Errorf("got %s\nwant exit code %d\n%s%s", r, step.status, step.stdout, step.stderr)
		}
	}
}

func TestOwnerModeAndAttributesAreKept(t *testing.T) {
	h := newHost(t)
	h.WriteFile("/tmp/managed.json", "\ufeff{\r\n}", 0o640)
	h.Sh("chown 12:34 /tmp/managed.json; mkdir /etc/docker; ln -s /tmp/managed.json " + daemonJSON)
	h.Do(func() error { return unix.Setxattr(daemonJSON, "trusted.origin", []byte("ansible"), 0) })
	before := h.snapshot()
	for _, command := range []string{"configure", "unconfigure"} {
		h.expect(command, h.Sh("gpuhook "+command+" docker >/dev/null; stat -c '%a %u:%g' /tmp/managed.json"), "640 12:34\n")
		h.Do(func() error {
			_, err := unix.Getxattr(daemonJSON, "trusted.origin", nil)
			return err
		})
	}
	h.expect("content", h.ReadFile(daemonJSON), "\ufeff{\r\n}")
	h.expect("files", h.snapshot(), before)
}

func TestAPlainUserIsToldToBeRoot(t *testing.T) {
	h := newHost(t)
	h.WriteFile(daemonJSON, "{}", 0o644)
	before := h.snapshot()
	r := h.Run(simhost.Cmd{UID: simhost.UserID, Args: []string{"gpuhook", "configure", "docker", "--config", daemonJSON}})
	h.expect("message", r.Stderr, "gpuhook: write /etc/docker/daemon.json: permission denied; run this as root\n")
	h.expect("files", h.snapshot(), before)
	h.expect("the user's files", h.as(simhost.UserID, "gpuhook unconfigure --all; find ~ -type f"), "")
}
