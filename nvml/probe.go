package nvml

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/gpuhook/gpuhook/nvml/internal/child"
	"github.com/gpuhook/gpuhook/nvml/internal/wire"
)

// These are for errors.Is. The errors returned say more: the cause and the fix.
var (
	// ErrNoLibrary means that there is no libnvidia-ml. One that exists and does not load is another error.
	ErrNoLibrary error = &wire.Failure{Kind: wire.NoLibrary, Message: "libnvidia-ml.so.1 is not installed"}
	// ErrNotLoaded means that the kernel module is not running.
	ErrNotLoaded error = &wire.Failure{Kind: wire.NotLoaded, Message: "the nvidia kernel module is not loaded"}
	// ErrMismatch means that the library and the module are of different versions.
	ErrMismatch error = &wire.Failure{Kind: wire.Mismatch, Message: "driver/library version mismatch"}
	// ErrPermission means that a node's mode or the device cgroup keeps us out.
	ErrPermission error = &wire.Failure{Kind: wire.Permission, Message: "no permission to use the NVIDIA driver"}
	// ErrDeadline means that NVML did not start within Probe.Timeout.
	ErrDeadline error = &wire.Failure{Kind: wire.Deadline, Message: "NVML did not answer in time"}
)

const (
	defaultTimeout = 60 * time.Second
	// reportTime is how long after its deadline the program may take to print
	// the GPUs that did answer.
	reportTime = time.Second
)

// Probe says how to ask NVML. The zero value works.
type Probe struct {
	// Program is gpuhook-nvml; if empty, the one beside our own executable.
	Program string
	// Library is the host path of libnvidia-ml; if empty, the loader finds it.
	Library string
	// Timeout bounds the whole probe, and a quarter of it each GPU; if 0, 60 s.
	Timeout time.Duration
	// Before, if set, runs just before the program starts: never on a warm Recall.
	Before func() error
}

// report is what the program prints.
type report struct {
	wire.Header
	Inventory
	// Faults has the Fault of each GPU, which a GPU's own JSON leaves out.
	Faults []Fault `json:"faults"`
}

// Run asks NVML. A GPU that fails, hangs or crashes the library is no error: it
// keeps its index and has its Error set.
func (p Probe) Run() (*Inventory, error) {
	if err := p.before(); err != nil {
		return nil, err
	}
	return p.ask().result()
}

func (r *report) result() (*Inventory, error) {
	if r.Failure != nil {
		return nil, fmt.Errorf("list GPUs: %w", r.Failure)
	}
	return &r.Inventory, nil
}

func (p Probe) before() error {
	if p.Before == nil {
		return nil
	}
	return p.Before()
}

func (p Probe) timeout() time.Duration {
	if p.Timeout <= 0 {
		return defaultTimeout
	}
	return p.Timeout
}

// argv has absolute paths, since the program runs in "/".
func (p Probe) argv() ([]string, error) {
	program := p.Program
	if program == "" {
		self, err := os.Executable() // The kernel has resolved its links.
		if err != nil {
			return nil, err
		}
		program = filepath.Join(filepath.Dir(self), "gpuhook-nvml")
	}
	program, err := filepath.Abs(program)
	if err != nil {
		return nil, err
	}
	argv := []string{program, "--timeout=" + p.timeout().String()}
	if p.Library == "" {
		return argv, nil
	}
	library, err := filepath.Abs(p.Library)
	return append(argv, "--library="+library), err
}

func (p Probe) ask() *report {
	failed := func(f *wire.Failure) *report { return &report{Header: wire.Header{Failure: f}} }
	argv, err := p.argv()
	if err != nil {
		return failed(wire.Failf(wire.Other, "find gpuhook-nvml: %v", err))
	}
	process, err := child.Start(argv...)
	if err != nil {
		return failed(wire.Failf(wire.Other, "%v: gpuhook-nvml needs glibc and belongs beside gpuhook's other programs; reinstall gpuhook", err))
	}
	var r report
	err = process.Next(&r, time.Now().Add(p.timeout()+reportTime))
	process.Stop(err == nil)
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return failed(wire.TimedOut(p.timeout()))
	case err != nil:
		return failed(wire.Failf(wire.Other, "run %s: %v", argv[0], err))
	case r.Version != wire.Version:
		return failed(wire.Failf(wire.Other, "%s prints format %d, not %d: install all of gpuhook's programs from one release",
			argv[0], r.Version, wire.Version))
	}
	for i := range min(len(r.GPUs), len(r.Faults)) {
		r.GPUs[i].Fault = r.Faults[i]
	}
	return &r
}
