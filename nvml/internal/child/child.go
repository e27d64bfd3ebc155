// Package child runs a program that prints JSON values, and that may crash or
// get stuck in the kernel where no signal reaches it. It signals only the process
// that it started.
package child

import (
	"bytes"
	"cmp"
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
	cmd            exec.Cmd
	stdout, stderr *os.File
	values         *json.Decoder
	firstError     chan string
	exited         chan struct{}
}

// Start runs argv in "/" with a fixed environment. It is killed if we die.
func Start(argv ...string) (*Process, error) {
	// The child gets pipes of its own: if it were stuck holding ours, it would hold up the runtime.
	outR, outW, outErr := os.Pipe()
	errR, errW, errErr := os.Pipe()
	defer outW.Close()
	defer errW.Close()
	p := &Process{
		cmd: exec.Cmd{
			Path: argv[0], Args: argv, Dir: "/", Env: []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin", "LC_ALL=C"},
			Stdout: outW, Stderr: errW, SysProcAttr: &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL},
		},
		stdout: outR, stderr: errR, values: json.NewDecoder(io.LimitReader(outR, maxOutput)),
		firstError: make(chan string, 1), exited: make(chan struct{}),
	}
	err := cmp.Or(outErr, errErr)
	if err == nil {
		started := make(chan error)
		go p.run(started)
		err = <-started
	}
	if err != nil {
		outR.Close()
		errR.Close()
		return nil, err
	}
	go p.drainStderr()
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

// drainStderr keeps the first line, which names the signal or missing symbol.
func (p *Process) drainStderr() {
	head, _ := io.ReadAll(io.LimitReader(p.stderr, 512))
	line, _, _ := bytes.Cut(bytes.TrimSpace(head), []byte("\n"))
	p.firstError <- string(line)
	_, _ = io.Copy(io.Discard, p.stderr)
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
	select {
	case line := <-p.firstError:
		if line != "" {
			return fmt.Errorf("%v: %s", p.cmd.ProcessState, line)
		}
	case <-time.After(grace):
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
	p.stderr.Close()
}
