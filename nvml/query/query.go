//go:build cgo

// Package query is the body of gpuhook-nvml, and the only user of go-nvml. Other
// programs use nvml.Probe. It only queries NVML, and changes no GPU's settings.
//
// The program runs twice over. The first process never loads NVML: it watches a
// worker, which reports GPU by GPU, and replaces it when a GPU takes it down.
package query

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/nvml/internal/survey"
)

// WorkerFlag names the flag, with an index for its value, on which the program must call Work.
// It is exported for gpuhook's own commands.
const WorkerFlag = "work-from"

// Print writes one line of JSON: the inventory, or the error that it also
// returns. An empty library is the loader's.
// It is exported for gpuhook's own commands.
func Print(w io.Writer, library string, timeout time.Duration) error {
	// A worker may outlive us in the kernel, and must not hold an engine's pipes
	// open. Kernels before 5.11 cannot do this.
	_ = unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC)
	self, err := os.Executable()
	if err != nil {
		return err
	}
	report := survey.Survey{
		Host: survey.Live(), Timeout: timeout,
		Worker: func(from int) []string {
			return []string{self, "--library=" + library, fmt.Sprintf("--%s=%d", WorkerFlag, from)}
		},
	}.Run()
	if err := json.NewEncoder(w).Encode(report); err != nil {
		return err
	}
	if report.Failure != nil {
		return report.Failure
	}
	return nil
}

// Work starts NVML and reports, on standard output, the GPUs from the given index on.
// It is exported for gpuhook's own commands.
func Work(library string, from int) error {
	// Whatever the library prints goes to stderr, not into the report.
	fd, err := unix.FcntlInt(1, unix.F_DUPFD_CLOEXEC, 3)
	if err == nil {
		err = unix.Dup3(2, 1, 0)
	}
	if err != nil {
		return fmt.Errorf("redirect standard output: %w", err)
	}
	out := json.NewEncoder(os.NewFile(uintptr(fd), "stdout"))

	// There is no nvmlShutdown: it can take a second a GPU, and exiting does as much.
	var l session
	opening := l.open(library)
	err = out.Encode(opening)
	for i := from; i < opening.Count && err == nil; i++ {
		gpu := l.gpu(i)
		err = out.Encode(survey.Answer{GPU: gpu, Fault: gpu.Fault})
	}
	return err
}
