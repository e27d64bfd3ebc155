package hook

import "encoding/json"

const reportName = "report.json"

// reportFile is the file in which a container can read what it got. Runtimes hide
// the output of a hook that succeeds, so its warnings would else go unseen.
type reportFile struct {
	Version       int         `json:"version"`
	DriverVersion string      `json:"driverVersion,omitempty"`
	DriverDir     string      `json:"driverDir,omitempty"`
	Capabilities  []string    `json:"capabilities,omitempty"`
	GPUs          []reportGPU `json:"gpus"`
	Warnings      []Note      `json:"warnings"`
}

// reportGPU is a granted GPU. Index is the host's.
type reportGPU struct {
	Index int    `json:"index"`
	Minor int    `json:"minor"`
	UUID  string `json:"uuid"`
	Name  string `json:"name"`
	// MIG holds the UUIDs of its granted instances.
	MIG []string `json:"mig,omitempty"`
}

func (p *planner) report() []byte {
	r := reportFile{Version: 1, DriverVersion: p.DriverVersion, DriverDir: p.DriverDir, GPUs: []reportGPU{}, Warnings: append([]Note{}, p.Warnings...)}
	if p.driver != nil {
		r.Capabilities = p.Request.Capabilities
	}
	for _, gpu := range p.GPUs {
		entry := reportGPU{Index: gpu.Index, Minor: gpu.Minor, UUID: gpu.UUID, Name: gpu.Name}
		for _, mig := range gpu.MIG {
			entry.MIG = append(entry.MIG, mig.UUID)
		}
		r.GPUs = append(r.GPUs, entry)
	}
	data, _ := json.MarshalIndent(r, "", "  ") // Strings and numbers always encode.
	return append(data, '\n')
}
