package plan_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aymanbagabas/go-udiff"
	"github.com/pelletier/go-toml/v2"
	"github.com/tidwall/sjson"

	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/hook/internal/plan"
	"github.com/gpuhook/gpuhook/nvml"
	"github.com/gpuhook/gpuhook/spec"
)

var update = flag.Bool("update", false, "write the plans in testdata/plans instead of comparing them")

// testCase is the first part of a file in testdata/plans.
type testCase struct {
	// Config and Image name files in testdata. They default to Docker's and Debian's.
	Config, Image string
	// Entry is the entry point: hook (the default), shim, createContainer, or nri, which sees no image.
	Entry string
	// Env is added to the process's. Spec and Facts set values in config.json and host.json, by
	// their dotted paths, where -1 appends to a list. The facts in Without are removed.
	Env         []string
	Spec, Facts map[string]any
	Without     []string
	// Files adds to the image. A file under one of the spec's mounts is in that volume.
	Files map[string]file
	// ReadOnlyMount puts the root on a mount that is read-only before any hook runs.
	ReadOnlyMount, RootSealed bool
	Foreign                   *model.Foreign
	OurMounts                 []string
}

func TestGoldenPlans(t *testing.T) {
	const divider = "\n-- plan --\n"
	files := must(filepath.Glob("testdata/plans/*.txt"))
	if len(files) == 0 {
		t.Fatal("there are no cases")
	}
	for _, name := range files {
		t.Run(strings.TrimSuffix(filepath.Base(name), ".txt"), func(t *testing.T) {
			t.Parallel()
			input, want, _ := strings.Cut(string(must(os.ReadFile(name))), divider)
			var c testCase
			check(toml.NewDecoder(strings.NewReader(input)).DisallowUnknownFields().Decode(&c))
			if got := c.run(t); *update {
				check(os.WriteFile(name, []byte(input+divider+got), 0o644))
			} else if got != want {
				t.Errorf("the plan has changed; if that is right, run the test with -update:\n%s", udiff.Unified(name, "now", want, got))
			}
		})
	}
}

// run plans as the case's entry point does. Where a dry run would show something else than the start does, that follows the plan.
func (c testCase) run(t *testing.T) string {
	dir := t.TempDir()
	// A pod's annotations count only in a bundle that lies where containerd puts those.
	if strings.Contains(c.Config, "-cri-") {
		dir += "/k8s.io/bundle"
		check(os.MkdirAll(dir, 0o700))
	}
	config := edit("testdata/configs/"+cmp.Or(c.Config, "docker-26.1-runtime")+".json", c.Spec)
	for _, variable := range c.Env {
		config = must(sjson.SetBytes(config, "process.env.-1", variable))
	}
	check(os.WriteFile(dir+"/config.json", config, 0o600))
	in := plan.Input{Bundle: must(spec.ReadBundle(dir)), Facts: c.facts(), Foreign: c.Foreign, OurMounts: c.OurMounts}
	linux := in.Bundle.Config.Linux
	in.IDs = model.IDs{UIDs: linux.UIDMappings, GIDs: linux.GIDMappings}
	if in.Facts.Rootless {
		in.IDs.OwnUIDs = model.IDMap{{ContainerID: 0, HostID: 1000, Size: 1}, {ContainerID: 1, HostID: 100000, Size: 65536}}
		in.IDs.OwnGIDs = in.IDs.OwnUIDs
	}
	if c.Foreign != nil {
		in.Image, in.Inside = c.newImage(t, in).mounted(in.Bundle), true
		return planForeign(in)
	}

	var err error
	if in.Request, err = plan.ReadRequest(in.Bundle, in.Facts, nil); err == nil && !in.Request.Empty() {
		err = plan.CheckEnterable(in.Bundle)
	}
	if err != nil {
		return describe(&model.Plan{}, err)
	}
	narrow(in.Facts, in.Request)
	if c.Entry == "nri" {
		in.Bundle.Dir, in.EditsSpec = "", true
		return describe(plan.ForSpec(in))
	}

	image := c.newImage(t, in)
	in.Image, in.EditsSpec = image, c.Entry == "shim"
	dryRun := describe(plan.Make(in))
	var edits spec.Edits
	if in.EditsSpec {
		shim, err := plan.ForSpec(in)
		if err != nil || in.Request.Empty() || len(shim.Modules) > 0 {
			return describe(shim, err)
		}
		edits = shim.Edits
		registered := edits
		registered.Stage, registered.Hook = spec.CreateRuntime, spec.Hook("/usr/bin/"+spec.HookName, spec.CreateRuntime, shim.Grant)
		check(in.Bundle.Apply(registered))
	}
	in.Image, in.EditsSpec, in.Inside, in.RootSealed = image.mounted(in.Bundle), false, c.Entry == "createContainer", c.RootSealed
	p, err := plan.Make(in)
	if c.Entry == "shim" {
		p.Edits = edits
		checkTritonDir(t, in.Bundle, p)
	}
	start := describe(p, err)
	if start == dryRun {
		return start
	}
	return start + "\n" + must(udiff.ToUnified("the start", "a dry run", start, udiff.Lines(start, dryRun), 0))
}

// planForeign withholds NVML's answer until the planner asks for it.
func planForeign(in plan.Input) string {
	all := *in.Facts
	in.Facts.Inventory, in.Facts.DriverError = nil, nil
	p, err := plan.Make(in)
	if !p.NeedsInventory {
		return describe(p, err)
	}
	in.Facts = &all
	return "asks NVML\n" + describe(plan.Make(in))
}

// checkTritonDir holds the shim and the hook to one opinion, whatever the golden files say.
func checkTritonDir(t *testing.T, b *spec.Bundle, p *model.Plan) {
	dir := b.Getenv("TRITON_LIBCUDA_PATH")
	if dir != "" && !slices.ContainsFunc(p.Container, func(op *model.Operation) bool { return op.Path == dir }) {
		t.Errorf("the shim names %s in TRITON_LIBCUDA_PATH, and the hook does not make it", dir)
	}
}

func (c testCase) facts() *model.Facts {
	data := edit("testdata/host.json", c.Facts)
	for _, name := range c.Without {
		data = must(sjson.DeleteBytes(data, name))
	}
	facts := &model.Facts{Settings: model.Settings{Policy: spec.DefaultPolicy()}}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	check(decoder.Decode(facts))
	return facts
}

// narrow leaves out the files and nodes that package host would not gather for a request.
func narrow(facts *model.Facts, r spec.Request) {
	if facts.Inventory == nil {
		return
	}
	d := facts.Driver
	d.Graphics = slices.Contains(r.Capabilities, "graphics")
	d.Files = slices.DeleteFunc(d.Files, func(f model.DriverFile) bool { return !slices.Contains(r.Capabilities, f.Capabilities[0]) })
	granted, _, _ := plan.SelectGPUs(facts.Inventory, r.Devices, facts.Settings.SkipFailedGPUs)
	facts.Devices.Nodes = slices.DeleteFunc(facts.Devices.Nodes, func(n model.Node) bool {
		return n.Major == 195 && n.Minor < 254 && !slices.ContainsFunc(granted, func(gpu nvml.GPU) bool { return gpu.Minor == int(n.Minor) })
	})
}

func edit(name string, values map[string]any) []byte {
	data := must(os.ReadFile(name))
	for _, key := range slices.Sorted(maps.Keys(values)) {
		data = must(sjson.SetBytes(data, key, values[key]))
	}
	return data
}

func check(err error) {
	if strict, ok := err.(*toml.StrictMissingError); ok { //nolint:errorlint // The decoder does not wrap it.
		err = fmt.Errorf("%w\n%s", err, strict.String())
	}
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
