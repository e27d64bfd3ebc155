package hook

import (
	"github.com/gpuhook/gpuhook/hook/internal/model"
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
	// Env holds variables that only an entry point which edits the spec can set.
	Env []string

	Skipped, Warnings []Note
	Steps             []Step
}

// The parts of a Plan.
type (
	// Node is a character device.
	Node = model.Node
	// File is a host file or directory that the container gets.
	File = model.File
	// Link is a symbolic link.
	Link = model.Link
	// Pick is the file that the loader opens for a library's name.
	Pick = model.Pick
	// Cache is a directory that the container's process must be able to write.
	Cache = model.Cache
	// Note is a warning, or something that was skipped.
	Note = model.Note
	// Step is the time that one part of the work took.
	Step = model.Step
)

// Refusal is the error for a request that cannot be met. Its Cause is one of
// settings, request, driver, device, requirement and image.
type Refusal = model.Refusal

// view returns a plan in the form that callers get.
func view(p *model.Plan, given model.Summary) *Plan {
	return &Plan{
		Request: p.Request, DriverVersion: p.DriverVersion, CUDAVersion: p.CUDAVersion, GPUs: p.GPUs, Nodes: p.Nodes,
		DriverDir: p.DriverDir, Files: given.Files, Links: given.Links, Picks: p.Picks, Caches: given.Caches, Env: p.Edits.Env,
		Skipped: p.Skipped, Warnings: p.Warnings,
	}
}
