package proc

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAProcessWhoseNameLooksLikeFields(t *testing.T) {
	program := filepath.Join(t.TempDir(), "a) Z 7 (b")
	if err := os.Symlink("/bin/sh", program); err != nil {
		t.Fatal(err)
	}
	child := exec.Command(program, "-c", "read line")
	input, err := child.StdinPipe()
	if err = errors.Join(err, child.Start()); err != nil {
		t.Fatal(err)
	}
	pid := strconv.Itoa(child.Process.Pid)
	running, err := ReadStat(pid)
	if err != nil || running.Parent != os.Getpid() || running.Started == 0 || running.Ended {
		t.Errorf("while it runs: %+v, %v", running, err)
	}

	input.Close()
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Waitid(unix.P_PID, child.Process.Pid, nil, unix.WEXITED|unix.WNOWAIT, nil)
	}
	if zombie, err := ReadStat(pid); err != nil || zombie != (Stat{running.Parent, running.Started, true}) {
		t.Errorf("as a zombie: %+v, %v", zombie, err)
	}
	_ = child.Wait()
	if _, err := ReadStat(pid); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("once it is gone: %v", err)
	}
}
