// Package wire is the part of gpuhook-nvml's output that is not the inventory.
// It holds only data, which the program and its reader share.
package wire

import (
	"fmt"
	"time"
)

// Version changes when a reader of the previous output would misread the new.
const Version = 1

// Header accompanies the inventory's fields, or replaces them on a failure.
type Header struct {
	Version int `json:"version"`
	// Library is the file that was loaded, links resolved.
	Library string   `json:"library,omitempty"`
	Failure *Failure `json:"error,omitempty"`
}

// Kind names a failure that callers tell apart.
type Kind string

// The kinds of failure. Each but Other has a sentinel in package nvml.
const (
	NoLibrary  Kind = "noLibrary"
	NotLoaded  Kind = "notLoaded"
	Mismatch   Kind = "mismatch"
	Permission Kind = "permission"
	Deadline   Kind = "deadline"
	Other      Kind = "other"
)

// Failure is an error that keeps its identity across processes.
type Failure struct {
	Kind    Kind   `json:"kind"`
	Message string `json:"message"`
}

// Failf builds a Failure.
func Failf(kind Kind, format string, args ...any) *Failure {
	return &Failure{Kind: kind, Message: fmt.Sprintf(format, args...)}
}

func (f *Failure) Error() string { return f.Message }

// Is matches any Failure of the same kind.
func (f *Failure) Is(target error) bool {
	other, ok := target.(*Failure)
	return ok && other.Kind == f.Kind
}

// SlowAdvice says what to do about a driver that answers too late.
const SlowAdvice = "turn on persistence mode (nvidia-smi -pm 1, or run nvidia-persistenced), " +
	"or raise [nvml] timeout in gpuhook's config.toml"

// TimedOut is the failure of a whole probe to answer.
func TimedOut(timeout time.Duration) *Failure {
	return Failf(Deadline, "NVML did not answer within %v: %s", timeout, SlowAdvice)
}
