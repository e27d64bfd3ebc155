package spec

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const asksForGPU = `"process":{"env":["NVIDIA_VISIBLE_DEVICES=0"]}`

// outlineCases says of each configuration whether it asks for anything, under outlinePolicy.
var outlineCases = map[string]bool{
	`{` + asksForGPU + `}`: true,
	`{"process":{"env":["NVIDIA_VISIBLE_DEVICES=0","NVIDIA_VISIBLE_DEVICES=void"]}}`: false,
	`{"process":{"env":["NVIDIA_VISIBLE_DEVICES=0","NVIDIA_VISIBLE_DEVICES"]}}`:      true,
	`{"process":{"env":["\u004eVIDIA_VISIBLE_DEVICES\u003d0"]}}`:                     true,
	`{"PROCEſſ":{"\u0065nv":["GPUHOOK_NVTX=on"]}}`:                                   true,
	`{"process":{"env":["GPUHOOK_CACHE=on"]}}`:                                       true,
	`{"process":{"env":["GPUHOOK_CACHE=off","NVIDIA_DRIVER_CAPABILITIES=all"]}}`:     false,
	`{"process":{"env":["CUDA_VERSION=9.0"]}}`:                                       true,
	`{"process":{"env":["CUDA_VERSION=12.4","NVIDIA_REQUIRE_CUDA=cuda>=12.4"]}}`:     false,
	`{"process":{"env":["SWARM_GPU=0"]}}`:                                            true,
	`{"process":{"env":["SWARM_GPU=","NVIDIA_VISIBLE_DEVICES=0"]}}`:                  false,
	`{"process":{"args":["NVIDIA_VISIBLE_DEVICES=0"]},"x":{` + asksForGPU + `}}`:     false,

	`{"mounts":[{},{"source":"/dev/null","destination":"` + deviceListDir + `/0"}]}`:            true,
	`{"mounts":[{"source":"/dev/null","destination":"` + deviceListDir + `/imex/0"}]}`:          false,
	`{"mounts":[{"source":"/data","destination":"` + deviceListDir + `/0"}]}`:                   false,
	`{"annotations":{"cdi.k8s.io/a":"example.com/fpga=0","cdi.k8s.io/b":"nvidia.com\/gpu=0"}}`:  true,
	`{"annotations":{"cdi.k8s.io/a":"example.com/fpga=` + strings.Repeat("0", maxValue) + `"}}`: false,
	`{"annotations":{"cdi.k8s.io/a":"example.com/fpga=0","b":"nvidia.com/gpu=0"}}`:              false,

	`{"hooks":{"prestart":[{"args":["x","prestart","-grant","0"],"path":"/gpuhook-prestart"}]}}`:         true,
	`{"hooks":{"createRuntime":[{"path":"/gpuhook-prestart","args":["x","createRuntime"]}]}}`:            false,
	`{"hooks":{"createRuntime":[{"path":"/other","args":["other","--grant=0"]}]}}`:                       false,
	`{"hooks":{"prestart":[{"args":["containerd","--","/bin/nvidia-container-cli","-k","configure"]}]}}`: true,

	// Only some runtime's parser takes these, or none.
	`{}{` + asksForGPU + `}`:                                                                   false,
	`{` + asksForGPU + `} trailing`:                                                            true,
	"/* \" **/\v{// }\n" + asksForGPU + `}`:                                                    true,
	`{/* ` + asksForGPU + ` */}`:                                                               false,
	`{"a":"/*\\","b":"\"}",` + asksForGPU + `}`:                                                true,
	`{'a':'"}','process':{'env':['GPUHOOK_NVTX=1',],},}`:                                       true,
	`{"hooks":7,"mounts":{"a":[]},"process":[],` + asksForGPU + `}`:                            true,
	`{"process":{"env":[7,null,["A"],{},"GPUHOOK_NVTX=1"]}}`:                                   true,
	`{"process\u0000x":{"env":["GPUHOOK_NVTX=1"]},"hooks":7}`:                                  true,
	`{"x":` + strings.Repeat("[", 20000) + strings.Repeat("]", 20000) + `,` + asksForGPU + `}`: true,
	``:    false,
	`]}[`: false,
}

func outlinePolicy() Policy {
	policy := DefaultPolicy()
	policy.VolumeMounts, policy.CDIAnnotations, policy.SwarmResources = true, true, []string{"SWARM_GPU"}
	return policy
}

func asksForAnything(b *Bundle, policy Policy) bool {
	request, err := b.Request(policy)
	return err != nil || !request.Empty()
}

func TestOutline(t *testing.T) {
	for config, want := range outlineCases {
		outline, err := scanOutline(strings.NewReader(config), outlinePolicy())
		must(t, err)
		if got := asksForAnything(outline.Bundle, outlinePolicy()); got != want {
			t.Errorf("%.200s: asks is %v", config, got)
		}
	}
}

func TestOutlineKeepsWhatThePolicyJudgesBy(t *testing.T) {
	policy := DefaultPolicy()
	policy.Environment, policy.EnvironmentNamespaces = TrustPrivileged, []string{"ml"}
	const inML = `"annotations":{"io.kubernetes.cri.sandbox-namespace":"ml"`
	for _, c := range []struct {
		dir, more string
		want      bool
	}{
		{"moby/id", `"a":1`, false},
		{"moby/id", `"process":{"capabilities":{"bounding":["CAP_KILL","CAP_SYS_ADMIN"]}}`, true},
		{"moby/id", inML + `}`, false},
		{"k8s.io/id", inML + `}`, true},
		{"k8s.io/id", inML + `,"io.kubernetes.cri.container-type":"sandbox"}`, false},
	} {
		dir := writeBundle(t, filepath.Join(t.TempDir(), c.dir), `{`+asksForGPU+`,`+c.more+`}`)
		outline, err := ReadOutline(dir, dir+"/config.json", policy)
		must(t, err)
		if got := asksForAnything(outline.Bundle, policy); got != c.want {
			t.Errorf("%+v: asks is %v", c, got)
		}
	}
}

// A variable that comes to make a request by itself must be added to requestVariables.
func TestOutlineKnowsEveryVariableThatAsks(t *testing.T) {
	files, err := filepath.Glob("*.go")
	must(t, err)
	names := map[string]bool{}
	for _, file := range files {
		source, err := os.ReadFile(file)
		must(t, err)
		for _, name := range strings.FieldsFunc(string(source), func(r rune) bool { return r != '_' && (r < 'A' || r > 'Z') }) {
			if strings.Contains(name, "_") {
				names[name] = true
			}
		}
	}
	if !names[visibleDevices] {
		t.Fatalf("found only %v", names)
	}
	for name := range names {
		for _, value := range []string{"1", "all", "on", "enabled", "?"} {
			checkOutline(t, fmt.Sprintf(`{"process":{"env":["%s=%s"]}}`, name, value))
		}
	}
}

// checkOutline holds an outline to the bundle, where both can be read. It may
// find more where a key is repeated, and less where the shim has left a grant.
func checkOutline(t *testing.T, config string) {
	t.Helper()
	outline, err := scanOutline(strings.NewReader(config), outlinePolicy())
	must(t, err)
	whole := &Bundle{}
	if whole.parse([]byte(config)) != nil || outline.Edited {
		return
	}
	if asksForAnything(whole, outlinePolicy()) && !asksForAnything(outline.Bundle, outlinePolicy()) {
		t.Errorf("the outline lacks the request in %s", config)
	}
}

func FuzzOutline(f *testing.F) {
	for config := range outlineCases {
		if len(config) < 1000 {
			f.Add(config)
		}
	}
	f.Fuzz(checkOutline)
}

func TestStateOfAnySize(t *testing.T) {
	for _, annotations := range []string{`"a":"` + strings.Repeat("x", 5<<20) + `"`, strings.Repeat(`"bundle":"/no",`, maxItems) + `"a":""`} {
		got, err := ReadState(strings.NewReader(`{"id":"a","annotations":{` + annotations + `},"pid":7,"bundle":"/b\u0026é","root":"/r"}`))
		if want := (State{ID: "a", PID: 7, Bundle: "/b&é", Root: "/r"}); err != nil || got != want {
			t.Errorf("got %+v, %v", got, err)
		}
	}
}
