package hook

import (
	"fmt"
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

	// DriverDir is the tmpfs that holds the driver.
	DriverDir string
	Files     []File
	Links     []Link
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

// File is a host file or folder that is bound into the container. On a writable
// root the headers are copied instead, and have no Source if they are the image's.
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

// loaderFile is one of the files that tell the loader where libraries are.
type loaderFile struct {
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
	// Via is LD_LIBRARY_PATH, the loader cache, musl's path file, or the system folder.
	Via string
	// Problem, if set, says why this is the wrong file.
	Problem string
}

const (
	viaVariable = "LD_LIBRARY_PATH"
	viaCache    = "the loader cache"
	viaMusl     = "musl's path file"
	viaSystem   = "the system folder"
)

// Cache is a folder that the container's process must be able to write.
type Cache struct {
	Path string
	// Action is what makes it usable: exists, create, chown, tmpfs or shared.
	Action string
	// Source is the host's folder, if it is shared.
	Source string
	Reason string
}

const (
	cacheExists = "exists"
	cacheCreate = "create"
	cacheChown  = "chown"
	cacheTmpfs  = "tmpfs"
	cacheShared = "shared"
)

// Note is a warning, or something that was skipped.
type Note struct {
	// Code names the kind of note; docs/troubleshooting.md lists the warnings'.
	Code    string `json:"code"`
	Message string `json:"message"`
}

func notef(notes *[]Note, code, format string, args ...any) {
	*notes = append(*notes, Note{code, fmt.Sprintf(format, args...)})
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
