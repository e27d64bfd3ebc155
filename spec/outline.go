package spec

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
)

// Outline is just enough of a configuration to tell whether its container asks
// for anything. It can be read where a Bundle cannot: no limit applies, the
// memory needed is constant, and no fault in the document is an error.
// It is exported for gpuhook's own commands.
type Outline struct {
	// Bundle has an empty Request if the whole configuration has. It is good
	// for nothing else. Of a key that is repeated, any value that asks counts.
	Bundle *Bundle
	// Edited is set if Revertible edits of an earlier start are still there.
	// The grant that came with them is left out, as it is not a request.
	Edited bool
}

// ReadOutline reads the outline of the bundle in dir, whose configuration is file.
// It is exported for gpuhook's own commands.
func ReadOutline(dir, file string, policy Policy) (Outline, error) {
	dir, f, err := openBundle(dir, file)
	if err != nil {
		return Outline{}, fmt.Errorf("read bundle: %w", err)
	}
	defer f.Close()
	outline, err := scanOutline(f, policy)
	if err != nil {
		return Outline{}, fmt.Errorf("read bundle: %w", err)
	}
	outline.Bundle.Dir = dir
	outline.Bundle.readPodAnnotations()
	return outline, nil
}

// NewOutline returns the outline of a configuration that is not on disk.
// It is exported for gpuhook's own commands.
func NewOutline(config *specs.Spec, policy Policy) (Outline, error) {
	data, err := json.Marshal(config)
	if err != nil {
		return Outline{}, fmt.Errorf("encode spec: %w", err)
	}
	return scanOutline(bytes.NewReader(data), policy)
}

// requestVariables decide, with the policy's swarm resources, whether a request
// is empty. All others only adjust a request that is not.
var requestVariables = []string{visibleDevices, "CUDA_VERSION", "NVIDIA_REQUIRE_CUDA", "GPUHOOK_NVTX", "GPUHOOK_CACHE"}

// outliner keeps, of each place that can hold a request, the first entry that
// does. It leaves it to Bundle.Request to say which those are.
type outliner struct {
	*scanner
	// lenient accepts a request from every place. The real policy is applied later.
	lenient Policy
	kept    specs.Spec
	edited  bool
	// annotationAsks is set once kept has an annotation that asks.
	annotationAsks bool
}

func scanOutline(r io.Reader, policy Policy) (Outline, error) {
	o := outliner{scanner: newScanner(r), lenient: policy, kept: blankConfig()}
	o.lenient.Environment, o.lenient.VolumeMounts, o.lenient.CDIAnnotations = TrustAlways, true, true
	hooks := fields{}
	for _, stage := range stages {
		hooks[string(stage)] = func() { o.array(o.hook) }
	}
	capabilities := fields{"bounding": func() { o.array(o.capability) }}
	process := fields{"env": o.env, "capabilities": func() { o.object(capabilities) }}
	o.object(fields{
		"process":     func() { o.object(process) },
		"mounts":      func() { o.array(o.mount) },
		"annotations": func() { o.members(o.annotation) },
		"hooks":       func() { o.object(hooks) },
	})
	return Outline{Bundle: &Bundle{Config: o.kept}, Edited: o.edited}, o.err
}

func blankConfig() specs.Spec {
	return specs.Spec{
		Process: &specs.Process{}, Root: &specs.Root{}, Hooks: &specs.Hooks{}, Annotations: map[string]string{},
		Linux: &specs.Linux{Resources: &specs.LinuxResources{}},
	}
}

// asks reports whether a configuration that holds only what add puts into it asks for anything.
func (o *outliner) asks(add func(*specs.Spec)) bool {
	b := Bundle{Config: blankConfig()}
	add(&b.Config)
	request, err := b.Request(o.lenient)
	return err != nil || !request.Empty()
}

func (o *outliner) env() {
	last := map[string]string{}
	o.array(func() {
		entry := o.text()
		name, _, assigned := strings.Cut(entry, "=")
		if assigned && (slices.Contains(requestVariables, name) || slices.Contains(o.lenient.SwarmResources, name)) {
			last[name] = entry
		}
	})
	// Of a repeated list, runc takes the last and crun the first.
	if earlier := o.kept.Process.Env; len(earlier) == 0 || !o.asks(func(c *specs.Spec) { c.Process.Env = earlier }) {
		o.kept.Process.Env = slices.Sorted(maps.Values(last))
	}
}

func (o *outliner) capability() {
	if name := o.text(); name == "CAP_SYS_ADMIN" {
		o.kept.Process.Capabilities = &specs.LinuxCapabilities{Bounding: []string{name}}
	}
}

func (o *outliner) mount() {
	var m specs.Mount
	o.object(fields{"destination": func() { m.Destination = o.text() }, "source": func() { m.Source = o.text() }})
	if len(o.kept.Mounts) == 0 && strings.HasPrefix(path.Clean(m.Destination), deviceListDir) &&
		o.asks(func(c *specs.Spec) { c.Mounts = []specs.Mount{m} }) {
		o.kept.Mounts = []specs.Mount{m}
	}
}

func (o *outliner) annotation(key string) {
	switch {
	case key == podNamespaceAnnotation || key == containerTypeAnnotation:
		o.kept.Annotations[key] = o.text()
	case strings.HasPrefix(key, "cdi.k8s.io/") && !o.annotationAsks:
		value := o.text()
		if o.annotationAsks = o.asks(func(c *specs.Spec) { c.Annotations[key] = value }); o.annotationAsks {
			o.kept.Annotations[key] = value
		}
	default:
		o.skip()
	}
}

func (o *outliner) hook() {
	var entry specs.Hook
	recorded := false
	o.object(fields{
		"path": func() { entry.Path = o.text() },
		"args": func() { o.array(func() { entry.Args = appendGrantWord(entry.Args, o.text()) }) },
		"env":  func() { o.array(func() { recorded = strings.HasPrefix(o.text(), recordVariable) || recorded }) },
	})
	switch {
	case recorded && runs(entry, HookName):
		o.edited = true
	case len(o.kept.Hooks.CreateRuntime) == 0 && len(entry.Args) > 0:
		// A grant counts the same at every stage.
		if list := []specs.Hook{entry}; o.asks(func(c *specs.Spec) { c.Hooks.CreateRuntime = list }) {
			o.kept.Hooks.CreateRuntime = list
		}
	}
}

// appendGrantWord keeps a hook's first argument, and one of each of the words by
// which Bundle.grants knows that there is a grant.
func appendGrantWord(args []string, arg string) []string {
	word, _, _ := strings.Cut(arg, "=")
	switch {
	case len(args) == 0:
		return []string{arg}
	case path.Base(arg) == toolkitCLIName:
		word = toolkitCLIName
	case word != grantFlag && word != grantFlag[1:] && arg != "configure":
		return args
	}
	if slices.Contains(args, word) {
		return args
	}
	return append(args, word)
}
