// Package survey builds an inventory from worker processes, and replaces a worker
// when a GPU makes it hang or crash. It reads /proc and the modes of the device
// nodes to account for GPUs that NVML leaves out, and changes nothing.
package survey

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/gpuhook/gpuhook/nvml"
	"github.com/gpuhook/gpuhook/nvml/internal/child"
	"github.com/gpuhook/gpuhook/nvml/internal/wire"
)

// Opening is the first value that a worker prints. An Answer for each GPU follows.
type Opening struct {
	Library, DriverVersion, CUDAVersion string
	Count                               int
	Failure                             *wire.Failure
}

// Answer is what a worker prints for one GPU. A GPU's own JSON leaves its Fault out.
type Answer struct {
	nvml.GPU
	Fault nvml.Fault `json:"fault,omitempty"`
}

// Report is what gpuhook-nvml prints.
type Report struct {
	wire.Header
	*nvml.Inventory
	// Faults has the Fault of each GPU, or is empty if no GPU has one.
	Faults []nvml.Fault `json:"faults,omitempty"`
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
			var fault nvml.Fault
			if next.Failure.Kind == wire.Permission {
				fault = nvml.FaultPermission
			}
			for len(gpus) < count {
				gpus = append(gpus, failed(len(gpus), fault, "NVML did not start again after another GPU failed: %v", next.Failure))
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
	report := Report{Header: header, Inventory: &nvml.Inventory{DriverVersion: first.DriverVersion, CUDAVersion: first.CUDAVersion, GPUs: gpus}}
	if slices.ContainsFunc(gpus, func(g nvml.GPU) bool { return g.Fault != "" }) {
		for _, g := range gpus {
			report.Faults = append(report.Faults, g.Fault)
		}
	}
	return report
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
		timeout := min(s.Timeout/4, time.Until(deadline)/2).Round(time.Millisecond)
		var answer Answer
		err := worker.Next(&answer, time.Now().Add(timeout))
		if err == nil {
			answer.GPU.Fault = answer.Fault
			gpus = append(gpus, answer.GPU)
			continue
		}
		worker.Stop(false)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return append(gpus, failed(len(gpus), nvml.FaultNeedsReset, "it did not answer within %v: if it hangs, reset it (nvidia-smi --gpu-reset) or reboot; "+
				"if it is slow, %s", timeout, wire.SlowAdvice))
		}
		return append(gpus, failed(len(gpus), nvml.FaultNeedsReset, "NVML crashed on it (%v): see dmesg, then reset it (nvidia-smi --gpu-reset) or reboot", err))
	}
	worker.Stop(true)
	return gpus
}

func failed(index int, fault nvml.Fault, format string, args ...any) nvml.GPU {
	return nvml.GPU{Index: index, Minor: -1, Fault: fault, Error: fmt.Sprintf(format, args...)}
}
