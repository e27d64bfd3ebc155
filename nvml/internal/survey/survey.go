// Package survey builds an inventory from workers that any GPU may take down.
package survey

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/gpuhook/gpuhook/nvml"
	"github.com/gpuhook/gpuhook/nvml/internal/child"
	"github.com/gpuhook/gpuhook/nvml/internal/wire"
)

// Opening is the first value that a worker prints. Its nvml.GPU values follow.
type Opening struct {
	Library, DriverVersion, CUDAVersion string
	Count                               int
	Failure                             *wire.Failure
}

// Report is what gpuhook-nvml prints.
type Report struct {
	wire.Header
	*nvml.Inventory
}

// Survey is one attempt to list the GPUs.
type Survey struct {
	Host    Host
	Timeout time.Duration
	// Worker returns the command that reports the GPUs from an index on.
	Worker func(from int) []string
}

// Run fails only if NVML does not start at all.
func (s Survey) Run() Report {
	began := time.Now()
	deadline := began.Add(s.Timeout)
	worker, first := s.start(0, s.Timeout)
	header := wire.Header{Version: wire.Version, Library: first.Library, Failure: first.Failure}
	if first.Failure != nil {
		return Report{Header: header}
	}
	// If a GPU now blocks NVML's start too, there is no use in waiting long.
	restart := 2*time.Since(began) + s.Timeout/4

	count := first.Count
	gpus := s.collect(worker, []nvml.GPU{}, count, deadline)
	for len(gpus) < count {
		worker, next := s.start(len(gpus), min(restart, time.Until(deadline)))
		switch {
		case next.Failure != nil:
			for len(gpus) < count {
				gpus = append(gpus, failed(len(gpus), "NVML did not start again after another GPU failed: %v", next.Failure))
			}
		case next.Count != count:
			// NVML has dropped a GPU and renumbered the others: begin again.
			worker.Stop(false)
			gpus, count = gpus[:0], next.Count
		default:
			gpus = s.collect(worker, gpus, count, deadline)
		}
	}
	gpus = s.Host.reconcile(gpus, max(min(time.Until(deadline), s.Timeout/8), 300*time.Millisecond))
	return Report{header, &nvml.Inventory{DriverVersion: first.DriverVersion, CUDAVersion: first.CUDAVersion, GPUs: gpus}}
}

// start returns a worker whose NVML is up, or else an Opening with a Failure.
func (s Survey) start(from int, wait time.Duration) (*child.Process, Opening) {
	worker, err := child.Start(s.Worker(from)...)
	if err != nil {
		return nil, Opening{Failure: wire.Failf(wire.Other, "start NVML: %v", err)}
	}
	var o Opening
	switch err = worker.Next(&o, time.Now().Add(wait)); {
	case errors.Is(err, os.ErrDeadlineExceeded):
		o = Opening{Failure: wire.TimedOut(wait.Round(time.Millisecond))}
	case err != nil:
		o = Opening{Failure: wire.Failf(wire.Other, "NVML crashed as it started (%v): see nvidia-smi and dmesg, or reinstall the NVIDIA driver", err)}
	}
	if o.Failure != nil {
		worker.Stop(err == nil)
		return nil, o
	}
	return worker, o
}

// collect appends the worker's GPUs, up to the one that takes it down.
func (s Survey) collect(worker *child.Process, gpus []nvml.GPU, count int, deadline time.Time) []nvml.GPU {
	for len(gpus) < count {
		// However many GPUs hang, time is left for those after them.
		patience := min(s.Timeout/4, time.Until(deadline)/2).Round(time.Millisecond)
		var g nvml.GPU
		err := worker.Next(&g, time.Now().Add(patience))
		if err == nil {
			gpus = append(gpus, g)
			continue
		}
		worker.Stop(false)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return append(gpus, failed(len(gpus), "it did not answer within %v: if it hangs, reset it (nvidia-smi --gpu-reset) or reboot; "+
				"if it is slow, %s", patience, wire.SlowAdvice))
		}
		return append(gpus, failed(len(gpus), "NVML crashed on it (%v): see dmesg, then reset it (nvidia-smi --gpu-reset) or reboot", err))
	}
	worker.Stop(true)
	return gpus
}

func failed(index int, format string, args ...any) nvml.GPU {
	return nvml.GPU{Index: index, Minor: -1, Error: fmt.Sprintf(format, args...)}
}
