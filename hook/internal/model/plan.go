package model

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gpuhook/gpuhook/nvml"
	"github.com/gpuhook/gpuhook/spec"
)

// Plan is every decision about one container.
type Plan struct {
	Request spec.Request
	// Grant has the ids by which the hook finds the same devices again. It is empty if the driver is not given.
	Grant []string
	// DriverVersion and CUDAVersion are the host's.
	DriverVersion, CUDAVersion string
	// GPUs holds the granted GPUs, with only the granted instances in their MIG field.
	GPUs  []nvml.GPU
	Nodes []Node

	// DriverDir is the tmpfs that holds the driver, and ReportDir the one that holds
	// the report and marks the container as prepared. They can be the same.
	DriverDir, ReportDir string

	// Edits is what an entry point adds to the spec, apart from the hook's own entry.
	Edits spec.Edits
	// Modules are to be loaded first. The facts are then gathered, and the plan made, again.
	Modules []*Operation
	// NeedsInventory asks for the same with NVML's answer, which is not otherwise part of a Foreign request.
	NeedsInventory bool
	// Host and then Container list the operations in the order in which they run.
	Host, Container []*Operation

	// ReadyCaches are the cache directories that need no operation.
	ReadyCaches []Cache
	// Picks predicts which file the loader opens for each main library.
	Picks []Pick
	Notes
}

// GivesDriver reports whether the container gets the driver.
func (p *Plan) GivesDriver() bool { return len(p.Grant) > 0 }

// Foreign is work that someone else's CDI spec leaves to its hooks. That spec
// has already given the container its nodes, and mounted the driver's files.
type Foreign struct {
	Links []Link
	// Chmod lists files that get the permission bits in Mode.
	Chmod []string
	Mode  uint32
	// MaskParams keeps the driver's libraries from making nodes.
	MaskParams bool
	// Profile limits EGL and Vulkan to the GPUs whose nodes the container has.
	Profile bool
	// LibraryDirs holds mounted libraries, which the loader is then told of.
	LibraryDirs []string
	// ForwardCompat lets the image's compat libraries win over those, where they fit.
	ForwardCompat bool
}

// Pick is the file that the loader opens for a library's name.
type Pick struct {
	Name, Path string
	// File is Path with its links resolved. Both are empty if the loader finds nothing.
	File string
	// Via is LD_LIBRARY_PATH, the loader cache, musl's path file, or the system folder.
	Via string
	// Problem, if set, says why this is the wrong file.
	Problem string
}

// Note is a warning, or something that was skipped.
type Note struct {
	// Code names the kind of note; docs/troubleshooting.md lists the warnings'.
	Code    string `json:"code"`
	Message string `json:"message"`
}

// Notef makes a note.
func Notef(code, format string, args ...any) Note { return Note{code, fmt.Sprintf(format, args...)} }

// Notes collects what is to be said of a start.
type Notes struct{ Skipped, Warnings []Note }

// maxWarnings bounds the report, whatever an image asks for.
const maxWarnings = 100

// Warn adds a warning, unless the same one is there already.
func (n *Notes) Warn(code, format string, args ...any) {
	note := Note{code, spec.Printable(fmt.Sprintf(format, args...))}
	if len(n.Warnings) >= maxWarnings {
		note.Message = "further warnings of this kind are left out"
	}
	if !slices.Contains(n.Warnings, note) {
		n.Warnings = append(n.Warnings, note)
	}
}

// Skip notes something that is left out, and that only someone who asks is told of.
func (n *Notes) Skip(code, format string, args ...any) {
	n.Skipped = append(n.Skipped, Notef(code, format, args...))
}

// Append adds the notes of a part of the plan.
func (n *Notes) Append(more Notes) {
	n.Skipped = append(n.Skipped, more.Skipped...)
	for _, note := range more.Warnings {
		n.Warn(note.Code, "%s", note.Message)
	}
}

// NameGPU names a GPU in a message.
func NameGPU(gpu nvml.GPU) string {
	return fmt.Sprintf("GPU %d (%s)", gpu.Index, cmp.Or(gpu.UUID, gpu.PCIAddress, gpu.Name, "unidentified"))
}

// The errors that more than one package gives or recognises.
var (
	ErrNoGPU            = errors.New("the driver is loaded but finds no GPU; check `lspci -d 10de:` and the kernel log")
	ErrNoMountNamespace = errors.New("the container has no mount namespace of its own, so our mounts would reach others: " +
		`add {"type": "mount"} to linux.namespaces, with no path`)
)

// Refusal is the error for a request that cannot be met.
type Refusal struct {
	// Cause is one of settings, request, driver, device, requirement and image.
	Cause string
	Err   error
}

func (r *Refusal) Error() string { return r.Err.Error() }
func (r *Refusal) Unwrap() error { return r.Err }

// Refuse makes a Refusal of an error, and returns nil for nil.
func Refuse(cause string, err error) error {
	if err == nil {
		return nil
	}
	return &Refusal{Cause: cause, Err: err}
}

// Step is the time that one part of the work took.
type Step struct {
	Name string
	Took time.Duration
}

// Stopwatch times the parts of a start, for the debug log.
type Stopwatch struct {
	Steps []Step
	Last  time.Time
}

// Lap adds the time since Last to the step with this name.
func (s *Stopwatch) Lap(name string) {
	i := slices.IndexFunc(s.Steps, func(step Step) bool { return step.Name == name })
	if i < 0 {
		i, s.Steps = len(s.Steps), append(s.Steps, Step{Name: name})
	}
	now := time.Now()
	s.Steps[i].Took += now.Sub(s.Last)
	s.Last = now
}
