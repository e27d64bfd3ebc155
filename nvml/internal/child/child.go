// Package child runs a program that prints JSON values, and that may crash or
// get stuck in the kernel where no signal reaches it. It signals only the process
// that it started.
package child

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"
)

const (
	maxOutput = 16 << 20
	// grace bounds each wait for a process that should be ending.
	grace = 250 * time.Millisecond
)

// Process is a running program. Stop must be called.
type Process struct {
	cmd    exec.Cmd
	stdout *os.File
	values *json.Decoder
	// stderr may be read once exited is closed.
	stderr head
	exited chan struct{}
}

// head keeps the start of what is written to it.
type head []byte

func (h *head) Write(data []byte) (int, error) {
	const most = 512
	*h = append(*h, data[:min(len(data), most-len(*h))]...)
	return len(data), nil
}

// Start runs argv in "/" with a fixed environment. It is killed if we die.
func Start(argv ...string) (*Process, error) {
	// The child gets pipes of its own: if it were stuck holding ours, it would hold up the runtime.
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer w.Close()
	p := &Process{stdout: r, values: json.NewDecoder(io.LimitReader(r, maxOutput)), exited: make(chan struct{})}
	p.cmd = exec.Cmd{
		Path: argv[0], Args: argv, Dir: "/", Env: []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin", "LC_ALL=C"},
		Stdout: w, Stderr: &p.stderr, WaitDelay: grace / 2, SysProcAttr: &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL},
	}
	started := make(chan error)
	go p.run(started)
	if err := <-started; err != nil {
		r.Close()
		return nil, err
	}
	return p, nil
}

func (p *Process) run(started chan<- error) {
	// Pdeathsig fires when the forking thread ends, so hold on to that thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	err := p.cmd.Start()
	started <- err
	if err == nil {
		_ = p.cmd.Wait() // Next reports how it ended.
		close(p.exited)
	}
}

// Next decodes the next value. The error is os.ErrDeadlineExceeded if none came
// in time, and else says how the program ended.
func (p *Process) Next(v any, deadline time.Time) error {
	if err := p.stdout.SetReadDeadline(deadline); err != nil {
		return err
	}
	err := p.values.Decode(v)
	if err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		return err
	}
	if !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("read its output: %w", err)
	}
	if !p.wait() {
		return errors.New("it closed its output")
	}
	// The first line names the signal or the missing symbol.
	if line, _, _ := bytes.Cut(bytes.TrimSpace(p.stderr), []byte("\n")); len(line) > 0 {
		return fmt.Errorf("%v: %s", p.cmd.ProcessState, line)
	}
	return fmt.Errorf("%v, with no answer", p.cmd.ProcessState)
}

func (p *Process) wait() bool {
	select {
	case <-p.exited:
		return true
	case <-time.After(grace):
		return false
	}
}

// Stop ends the program; one that has said all it had to gets a moment to exit
// by itself. A program that survives SIGKILL is left behind.
func (p *Process) Stop(finished bool) {
	if !finished || !p.wait() {
		_ = p.cmd.Process.Kill() // It may have exited.
		p.wait()
	}
	p.stdout.Close()
}
