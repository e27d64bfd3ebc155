package core

import (
	"errors"
	"net"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

// fullFIFO makes a FIFO that has a reader, which never reads, and no room.
func fullFIFO(t *testing.T, h *simtest.Host, file string) {
	h.Do(func() error {
		if err := unix.Mkfifo(file, 0o666); err != nil {
			return err
		}
		fd, err := unix.Open(file, unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		t.Cleanup(func() { unix.Close(fd) })
		for err == nil {
			_, err = unix.Write(fd, make([]byte, 4096))
		}
		if errors.Is(err, unix.EAGAIN) {
			return nil
		}
		return err
	})
}

func TestNoLogHoldsAContainerUp(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	fullFIFO(t, h, "/tmp/full")
	h.Sh("mkfifo /tmp/unopened /tmp/gone /tmp/read; rm /dev/log; ln -s gpuhook " + simhost.BinDir + "/nvidia-container-cli; ln -s gpuhook-prestart " + simhost.BinDir + "/nvidia-cdi-hook")
	// A syslog daemon that has stopped reading.
	h.Do(func() error {
		address := &net.UnixAddr{Name: "/dev/log", Net: "unixgram"}
		daemon, err := net.ListenUnixgram("unixgram", address)
		if err != nil {
			return err
		}
		t.Cleanup(func() { daemon.Close() })
		fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
		t.Cleanup(func() { unix.Close(fd) })
		for err == nil {
			err = unix.Sendto(fd, []byte("x"), 0, &unix.SockaddrUnix{Name: address.Name})
		}
		if errors.Is(err, unix.EAGAIN) {
			return nil
		}
		return os.NewSyscallError("sendto", err)
	})
	via := simhost.Via{Door: simhost.Shim, Runtime: simhost.Runc}
	for _, c := range []struct{ logFile, line string }{
		{"/tmp/full", "RUNTIME run -b DIR NAME"},
		{"/tmp/unopened", "RUNTIME run -b DIR NAME"},
		{"", "RUNTIME run -b DIR NAME 2>/tmp/full"},
		{"", "exec 5<>/tmp/gone 6>/tmp/gone 5<&-; RUNTIME run -b DIR NAME 2>&6"},
		{"", "RUNTIME --log /tmp/full run -b DIR NAME"},
		// cat ends when its first writer closes, and runc waits for a reader of its log.
		{"", "cat /tmp/read >/dev/null & until grep -q '(cat) S' /proc/$!/stat; do sleep 0.01; done; RUNTIME --log /tmp/read run -b DIR NAME"},
	} {
		h.WriteConfig("request.imex-channels = false\nlog.file = '" + c.logFile + "'")
		// One is warned that it gets no channel, and the other is refused.
		for variable, want := range map[string]string{"NVIDIA_IMEX_CHANNELS=1": startedWithGPU, "NVIDIA_VISIBLE_DEVICES=7": ""} {
			b := h.NewBundle(env(gpu0, variable))
			b.Spec.Process.Args = []string{"sh", "-c", sayStarted}
			simtest.Check(t, b.WriteSpec(via))
			if r := shellCall(h, b, via, c.line); r.Stdout != want || (r.ExitCode == 1) != (want == "") {
				t.Error(r)
			}
		}
	}
	for line, status := range map[string]int{
		"gpuhook-prestart createRuntime": 1, "gpuhook-prestart bad": 2, "nvidia-cdi-hook unknown": 0,
		"nvidia-container-cli configure /missing": 1, "nvidia-container-cli configure --unknown": 2,
	} {
		if r := h.Run(simhost.Cmd{Args: []string{"sh", "-c", line + " 2>/tmp/full"}}); r.ExitCode != status {
			t.Error(r)
		}
	}
}

func TestMessagesAreOneShortLine(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	h.Sh("cd " + simhost.BinDir + "; ln -s gpuhook nvidia-container-cli; ln -s gpuhook-prestart nvidia-cdi-hook")
	h.WriteConfig("log.file = '/tmp/log'")
	long := "\x1b[2J\n" + strings.Repeat("x", 100000)
	state := `{"id":"` + strings.Repeat("i", 100000) + `","bundle":"/` + strings.Repeat("b", 100000) + `"}`
	for _, args := range [][]string{
		{"gpuhook-prestart", long},
		{"gpuhook-prestart", "createRuntime"},
		{"nvidia-cdi-hook", long},
		{"nvidia-cdi-hook", "chmod", "--" + long},
		{"nvidia-container-cli", "configure", long},
		{"nvidia-container-cli", "--ldcache", long, "configure", "/"},
		{"gpuhook", "explain", "--bundle", long},
	} {
		r := h.Run(simhost.Cmd{Args: args, Stdin: strings.NewReader(state)})
		if len(r.Stderr) > 4096 || strings.Count(r.Stderr, "\n") != 1 || strings.Contains(r.Stderr, "\x1b") {
			t.Errorf("%.30q wrote %d bytes: %.200q", args, len(r.Stderr), r.Stderr)
		}
	}
	for line := range strings.Lines(h.Syslog() + h.ReadFile("/tmp/log")) {
		if len(line) > 4096 || strings.Contains(line, "\x1b") {
			t.Errorf("logged %d bytes: %.200q", len(line), line)
		}
	}
}
