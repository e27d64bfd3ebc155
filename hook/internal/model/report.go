package model

import "github.com/gpuhook/gpuhook/nvml"

// The two files of a container's report.
const (
	ReportName  = "report.json"
	DetailsName = "details.json"
)

// ReportVersion is the version of the report's format.
const ReportVersion = 1

// Report is the file in which a container can read what it got. Runtimes hide
// the output of a hook that succeeds, so its warnings would else go unseen.
type Report struct {
	Version       int         `json:"version"`
	DriverVersion string      `json:"driverVersion,omitempty"`
	DriverDir     string      `json:"driverDir,omitempty"`
	Capabilities  []string    `json:"capabilities,omitempty"`
	GPUs          []ReportGPU `json:"gpus"`
	Warnings      []Note      `json:"warnings"`
}

// ReportGPU is a granted GPU. Index is the host's.
type ReportGPU struct {
	Index int    `json:"index"`
	Minor int    `json:"minor"`
	UUID  string `json:"uuid"`
	Name  string `json:"name"`
	// MIG holds the UUIDs of its granted instances.
	MIG []string `json:"mig,omitempty"`
}

// Details is the rest of the report, which only gpuhook explain reads. It is a
// file of its own so that the Report stays short enough for a person.
type Details struct {
	CUDAVersion string
	Nodes       []Node
	Files       []File
	Links       []Link
	Skipped     []Note
}

// NewReport describes a start, given the operations that succeeded and all its warnings.
func NewReport(p *Plan, done []*Operation, warnings []Note) (Report, Details) {
	r := Report{Version: ReportVersion, DriverVersion: p.DriverVersion, DriverDir: p.DriverDir, GPUs: []ReportGPU{}, Warnings: append([]Note{}, warnings...)}
	if p.GivesDriver() {
		r.Capabilities = p.Request.Capabilities
	}
	for _, gpu := range p.GPUs {
		entry := ReportGPU{Index: gpu.Index, Minor: gpu.Minor, UUID: gpu.UUID, Name: gpu.Name}
		for _, mig := range gpu.MIG {
			entry.MIG = append(entry.MIG, mig.UUID)
		}
		r.GPUs = append(r.GPUs, entry)
	}
	given := Summarize(done, nil)
	return r, Details{p.CUDAVersion, p.Nodes, given.Files, given.Links, p.Skipped}
}

// Granted returns the report's GPUs, with as much as it says of them.
func (r Report) Granted() (gpus []nvml.GPU) {
	for _, g := range r.GPUs {
		gpu := nvml.GPU{Index: g.Index, Minor: g.Minor, UUID: g.UUID, Name: g.Name}
		for i, uuid := range g.MIG {
			gpu.MIG = append(gpu.MIG, nvml.MIGDevice{Index: i, UUID: uuid})
		}
		gpus = append(gpus, gpu)
	}
	return gpus
}
