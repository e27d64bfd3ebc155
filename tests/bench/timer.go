package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// The timer is a copy of this program that runs inside a host and acts as the
// engine, so that the time it takes to enter the host is not measured.
const timerPath = "/usr/local/libexec/bench-timer"

// A job is the timer's input.
type job struct {
	Containers []calls
	AtOnce     int
}

// calls are the runtime's command lines for one container.
type calls struct{ Create, Start, Delete []string }

// A timing is the timer's output.
type timing struct {
	// Wall runs from the first create to the end of the last start.
	Wall time.Duration
	// CPU is the processor time of the calls, and of the hooks that they waited for.
	CPU time.Duration
	// Outputs holds what each container and its calls printed.
	Outputs []string
}

func init() {
	if os.Args[0] != timerPath {
		return
	}
	var j job
	var t timing
	err := json.NewDecoder(os.Stdin).Decode(&j)
	if err == nil {
		t, err = j.run()
	}
	if err == nil {
		err = json.NewEncoder(os.Stdout).Encode(t)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		syscall.Exit(1)
	}
	syscall.Exit(0)
}

// run starts the containers. Their processes wait for the end of standard
// input, so they do their work after the clock has stopped.
func (j job) run() (t timing, err error) {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return t, os.NewSyscallError("prctl", err)
	}
	stdin, release, err := os.Pipe()
	if err != nil {
		return t, err
	}
	outputs := make([]*os.File, len(j.Containers))
	for i := range outputs {
		fd, err := unix.MemfdCreate("output", unix.MFD_CLOEXEC)
		if err != nil {
			return t, os.NewSyscallError("memfd_create", err)
		}
		outputs[i] = os.NewFile(uintptr(fd), "output")
	}
	call := func(i int, args []string) error {
		cmd := exec.Cmd{Path: args[0], Args: args, Stdin: stdin, Stdout: outputs[i], Stderr: outputs[i]}
		if err := cmd.Run(); err != nil {
			return fmt.Errorf("%v: %w\n%s", args, err, contents(outputs[i]))
		}
		return nil
	}

	began := time.Now()
	err = j.each(func(i int, c calls) error {
		if err := call(i, c.Create); err != nil {
			return err
		}
		return call(i, c.Start)
	})
	t.Wall = time.Since(began)
	var usage unix.Rusage
	if err := errors.Join(err, unix.Getrusage(unix.RUSAGE_CHILDREN, &usage), release.Close()); err != nil {
		return t, err
	}
	t.CPU = time.Duration(usage.Utime.Nano() + usage.Stime.Nano())

	for !errors.Is(err, unix.ECHILD) {
		_, err = unix.Wait4(-1, nil, 0, nil)
	}
	for _, f := range outputs {
		t.Outputs = append(t.Outputs, contents(f))
	}
	return t, j.each(func(i int, c calls) error { return call(i, c.Delete) })
}

// each calls fn for every container, AtOnce at a time.
func (j job) each(fn func(int, calls) error) error {
	errs := make([]error, len(j.Containers))
	slots := make(chan struct{}, j.AtOnce)
	var wg sync.WaitGroup
	for i, c := range j.Containers {
		slots <- struct{}{}
		wg.Go(func() {
			errs[i] = fn(i, c)
			<-slots
		})
	}
	wg.Wait()
	return errors.Join(errs...)
}

func contents(f *os.File) string {
	data, _ := io.ReadAll(io.NewSectionReader(f, 0, 1<<30)) // Reading from memory cannot fail.
	return string(data)
}
