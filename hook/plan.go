package hook

import (
	"time"

	"github.com/gpuhook/gpuhook/hook/internal/driver"
	"github.com/gpuhook/gpuhook/nvml"
	"github.com/gpuhook/gpuhook/spec"
)

// Plan is everything that a container gets, as plain data. Paths are the
// container's, except those called Source.
type Plan struct {
	Request spec.Request
	// DriverVersion and CUDAVersion are the host's, if the driver is given.
	DriverVersion, CUDAVersion string
	// GPUs holds the granted GPUs, with only the granted instances in their MIG field.
	GPUs  []nvml.GPU
	Nodes []Node

	// ReportDir is the tmpfs that holds the report and marks the container as
	// prepared. DriverDir is the one that holds the driver; it may be the same.
	ReportDir, DriverDir string
	// Covered lists empty folders of a read-only root that get a tmpfs, so that
	// something can be put in them.
	Covered []string
	Files   []File
	Links   []Link
	// Loader lists the loader's files that are rewritten.
	Loader []LoaderFile
	// Picks predicts which file the loader opens for each main library.
	Picks  []Pick
	Caches []Cache
	// Env holds variables that only a door which edits the spec can set.
	Env []string

	Skipped, Warnings []Note
	Steps             []Step
}

// Node is a character device.
type Node = driver.Node

// File is a host file or folder that is bound into the container.
type File struct {
	// Kind is library, program, data, socket, folder or headers.
	Kind   string
	Path   string
	Source string
	// Content, if not nil, is written in place of binding Source.
	Content  []byte
	Writable bool
	Reason   string
}

const kindHeaders = "headers"

// Link is a symbolic link.
type Link struct {
	Path, Target, Reason string
}

// LoaderFile is one of the files that tell the loader where libraries are.
type LoaderFile struct {
	Path    string
	Content []byte
	// Bind covers the image's file with a mount, where it would else be replaced.
	Bind bool
	// Required is set if the driver cannot be found without it.
	Required bool
}

// Pick is the file that the loader opens for a library's name.
type Pick struct {
	Name, Path string
	// File is Path with its links resolved. Only a Diagnosis has it; there both
	// are empty if the loader finds nothing.
	File string
	// Via is LD_LIBRARY_PATH, the loader cache, or the system folder.
	Via string
	// Problem, if set, says why this is the wrong file.
	Problem string
}

// Cache is a folder that the container's process must be able to write.
type Cache struct {
	Path   string
	Action CacheAction
	// Source is the host's folder, for CacheShared.
	Source string
	Reason string
}

// CacheAction is what makes a Cache usable.
type CacheAction string

// The values of CacheAction.
const (
	CacheExists CacheAction = "exists"
	CacheCreate CacheAction = "create"
	CacheTmpfs  CacheAction = "tmpfs"
	CacheShared CacheAction = "shared"
)

// Note is a warning, or something that was skipped.
type Note struct {
	// Code names the kind of note; docs/troubleshooting.md lists the warnings'.
	Code    string `json:"code"`
	Message string `json:"message"`
}

// Step is the time that one part of the work took.
type Step struct {
	Name string
	Took time.Duration
}

// Refusal is the error for a request that cannot be met.
type Refusal struct {
	// Cause is one of settings, request, driver, device, requirement and image.
	Cause string
	Err   error
}

func (r *Refusal) Error() string { return r.Err.Error() }
func (r *Refusal) Unwrap() error { return r.Err }

func refuse(cause string, err error) error {
	if err == nil {
		return nil
	}
	return &Refusal{Cause: cause, Err: err}
}
