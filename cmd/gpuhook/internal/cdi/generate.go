// Package cdi generates gpuhook's CDI spec, and checks the specs that a host has.
// It writes only the file that its caller names and RefreshedFile, and never
// changes another program's spec.
package cdi

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"go.yaml.in/yaml/v3"
	cdispec "tags.cncf.io/container-device-interface/specs-go"

	"github.com/gpuhook/gpuhook/hook"
	"github.com/gpuhook/gpuhook/internal/hostfile"
	"github.com/gpuhook/gpuhook/spec"
)

const (
	// Kind is the one that NVIDIA's toolkit uses, because engines and manifests name it.
	Kind = "nvidia.com/gpu"
	// RefreshedFile is the spec that Refresh keeps.
	RefreshedFile = "/var/run/cdi/gpuhook.json"
)

// Dirs returns the directories in which engines look for specs. The later one wins.
func Dirs() []string { return []string{"/etc/cdi", filepath.Dir(RefreshedFile)} }

// newSpec returns the spec for a host's devices, at the lowest version that can hold it.
func newSpec(host *hook.CDI) (*cdispec.Spec, error) {
	s := &cdispec.Spec{Kind: Kind, ContainerEdits: cdispec.ContainerEdits{
		// This keeps any other hook from acting on the image's value.
		Env:         []string{"NVIDIA_VISIBLE_DEVICES=void"},
		DeviceNodes: deviceNodes(host.Nodes),
	}}
	for _, d := range host.Devices {
		for _, name := range d.Names {
			entry := &cdispec.Hook{HookName: string(spec.CreateRuntime), Path: d.Hook.Path, Args: d.Hook.Args, Env: d.Hook.Env}
			s.Devices = append(s.Devices, cdispec.Device{
				Name:           name,
				ContainerEdits: cdispec.ContainerEdits{DeviceNodes: deviceNodes(d.Nodes), Hooks: []*cdispec.Hook{entry}},
			})
		}
	}
	var err error
	s.Version, err = cdispec.MinimumRequiredVersion(s)
	return s, err
}

func deviceNodes(paths []string) []*cdispec.DeviceNode {
	var nodes []*cdispec.DeviceNode
	for _, path := range paths {
		nodes = append(nodes, &cdispec.DeviceNode{Path: path})
	}
	return nodes
}

// Encode returns the spec for a host's devices as "json" or "yaml".
func Encode(host *hook.CDI, format string) ([]byte, error) {
	s, err := newSpec(host)
	if err != nil {
		return nil, err
	}
	if format == "yaml" {
		return yaml.Marshal(s)
	}
	data, err := json.MarshalIndent(s, "", "  ")
	return append(data, '\n'), err
}

// Write replaces a file in one step, since engines watch its directory. Rootless
// engines must be able to read it, whatever the umask.
func Write(file string, data []byte) error {
	dir := filepath.Dir(file)
	err := hostfile.MakeDirs(dir)
	if info, missing := os.Stat(file); missing == nil && !info.Mode().IsRegular() {
		err = errors.New("not a regular file")
	}
	if err == nil {
		err = renameio.WriteFile(file, data, 0o644, renameio.IgnoreUmask(), renameio.WithTempDir(dir))
	}
	if err != nil {
		return fmt.Errorf("write CDI spec %s: %w", file, err)
	}
	return nil
}

// Refresh brings RefreshedFile up to date, or removes it where it would be
// wrong. It returns a sentence that says which, and the GPUs that are left out.
func Refresh(host *hook.Host) (result string, omitted []string, err error) {
	withdraw := func(why string) (string, []string, error) {
		if err := os.Remove(RefreshedFile); errors.Is(err, fs.ErrNotExist) {
			return fmt.Sprintf("Wrote no spec: %s", why), nil, nil
		} else if err != nil {
			return "", nil, fmt.Errorf("withdraw CDI spec: %w", err)
		}
		return fmt.Sprintf("Removed %s: %s", RefreshedFile, why), nil, nil
	}
	if others := Others(RefreshedFile); len(others) > 0 {
		return withdraw(fmt.Sprintf("%s already defines %s. To use gpuhook's spec, remove that file and run this again.", others[0], Kind))
	}
	devices, err := host.CDI(false)
	if errors.Is(err, hook.ErrNoDevices) {
		return withdraw(err.Error())
	}
	if err != nil {
		return "", nil, err
	}
	data, err := Encode(devices, "json")
	if err != nil {
		return "", nil, err
	}
	names := 0
	for _, d := range devices.Devices {
		names += len(d.Names)
	}
	return fmt.Sprintf("Wrote %s, with %d names of devices.", RefreshedFile, names), devices.Omitted, Write(RefreshedFile, data)
}
