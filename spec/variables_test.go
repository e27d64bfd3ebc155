package spec

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
)

const oneGPU = visibleDevices + "=0"

func sameRequest(t *testing.T, typed, tidy []string) {
	t.Helper()
	policy := DefaultPolicy()
	policy.SwarmResources = []string{"SWARM"}
	want, err := bundleOf(t, tidy, privileged).Request(policy)
	if err != nil {
		t.Fatal(err)
	}
	if got, err := bundleOf(t, typed, privileged).Request(policy); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("%q: got %+v, %v\nwant %+v", typed, got, err, want)
	}
}

func TestValuesAsEnvFilesLeaveThem(t *testing.T) {
	for _, env := range [][]string{
		{visibleDevices + "=all"},
		{visibleDevices + "=void"},
		{visibleDevices + "=", "CUDA_VERSION=8.0"},
		{"SWARM=0,1"},
		{"CUDA_VERSION="},
		{"CUDA_VERSION=8.0.61", "NVIDIA_REQUIRE_CUDA="},
		{oneGPU, "NVIDIA_DRIVER_CAPABILITIES=video,compute", "NVIDIA_REQUIRE_CUDA=cuda>=12.4 brand=tesla,driver>=535", "NVIDIA_REQUIRE_JETPACK=csv-mounts=all"},
		{oneGPU, "NVIDIA_REQUIRE_CUDA=cuda>=99", "NVIDIA_DISABLE_REQUIRE=1"},
		{oneGPU, "NVIDIA_GDS=enabled", "NVIDIA_MOFED=", "NVIDIA_IMEX_CHANNELS=0,3", "NVIDIA_MIG_CONFIG_DEVICES=all", "NVIDIA_MIG_MONITOR_DEVICES="},
		{oneGPU, "GPUHOOK_CACHE=shared:a", "GPUHOOK_NVTX=off", "GPUHOOK_OPTIONAL=1"},
		{"GPUHOOK_CACHE=", "GPUHOOK_NVTX="},
	} {
		for _, form := range []string{`"%s"`, `'%s'`, "%s\r", "\"%s\"\r", ` " %s " `, `'"%s"'`, "“%s”"} {
			var typed []string
			for _, entry := range env {
				key, value, _ := strings.Cut(entry, "=")
				typed = append(typed, key+"="+fmt.Sprintf(form, value))
			}
			sameRequest(t, typed, env)
		}
	}
	for _, list := range []string{`"0","1"`, "NVIDIA.COM/GPU=0,Runtime.Nvidia.com/gpu=1", "nvidia.com/gpu = 0, nvidia.com/gpu='1'"} {
		sameRequest(t, []string{visibleDevices + "=" + list}, []string{visibleDevices + "=0,1"})
	}
	r, err := bundleOf(t, []string{oneGPU, `NVIDIA_REQUIRE_JETPACK="csv-mounts=all"`}, nil).Request(DefaultPolicy())
	if err != nil || !r.CSVMounts {
		t.Errorf("got %+v, %v", r, err)
	}
}

func TestSwitches(t *testing.T) {
	for key, isOn := range map[string]func(Request) bool{
		"NVIDIA_GDRCOPY":         func(r Request) bool { return r.GDRCopy },
		"NVIDIA_GDS":             func(r Request) bool { return r.GDS },
		"NVIDIA_MOFED":           func(r Request) bool { return r.MOFED },
		"NVIDIA_NVSWITCH":        func(r Request) bool { return r.NVSwitch },
		"NVIDIA_DISABLE_REQUIRE": func(r Request) bool { return len(r.Requirements) == 0 },
		"GPUHOOK_NVTX":           func(r Request) bool { return r.NVTX },
		"GPUHOOK_CACHE":          func(r Request) bool { return r.Cache },
		"GPUHOOK_OPTIONAL":       func(r Request) bool { return r.Optional },
	} {
		read := func(value string) (Request, error) {
			return bundleOf(t, []string{oneGPU, "NVIDIA_REQUIRE_CUDA=cuda>=1", key + "=" + value}, nil).Request(DefaultPolicy())
		}
		for want, values := range map[bool]string{true: "1 t True YES on enabled Enable", false: "0 f False no OFF disabled"} {
			for value := range strings.FieldsSeq(values) {
				if r, err := read(value); err != nil || isOn(r) != want || len(r.Ignored) > 0 {
					t.Errorf("%s=%s: got %+v, %v", key, value, r, err)
				}
			}
		}
		// Our own variables refuse such a value. With the toolkit's, a container starts.
		r, err := read("maybe")
		if isOn(r) || (err != nil) != strings.HasPrefix(key, "GPUHOOK_") || !strings.Contains(fmt.Sprint(r.Ignored, err), key+`="maybe"`) {
			t.Errorf("%s=maybe: got %+v, %v", key, r, err)
		}
	}
}

func TestUnknownVariablesOnlyWarn(t *testing.T) {
	policy := DefaultPolicy()
	policy.RefuseIgnored = true
	r, err := bundleOf(t, []string{"GPUHOOK_CACHES=on", "gpuhook_nvtx=on", "GPUHOOK_OPTINAL=1", "GPUHOOK_CACHES=", "GPUHOOK_OPTIONAL=1", "GPUHOOKS=1"}, nil).Request(policy)
	want := []string{
		`the unknown variable "GPUHOOK_CACHES" is ignored; the nearest is GPUHOOK_CACHE`,
		`the unknown variable "gpuhook_nvtx" is ignored; the nearest is GPUHOOK_NVTX`,
		`the unknown variable "GPUHOOK_OPTINAL" is ignored; the nearest is GPUHOOK_OPTIONAL`,
	}
	if err != nil || !r.Empty() || !slices.Equal(r.Ignored, want) {
		t.Errorf("got %+v, %v", r, err)
	}
}

func TestWarningsAreBounded(t *testing.T) {
	env, ids := []string{oneGPU, "GPUHOOK_" + strings.Repeat("X", 1e5) + "=1"}, []string{}
	for i := range 1000 {
		env, ids = append(env, fmt.Sprintf("GPUHOOK_%d=1", i)), append(ids, fmt.Sprint("cdi/example.com/nic=", i))
	}
	policy := DefaultPolicy()
	policy.VolumeMounts = true
	r, err := bundleOf(t, env, listing("/dev/null", ids...)).Request(policy)
	if text := strings.Join(r.Ignored, "\n"); err != nil || len(r.Ignored) != 7 || len(text) > 1000 {
		t.Errorf("got %d warnings, and %v:\n%.2000s", len(r.Ignored), err, text)
	}
}

func TestRefuseIgnored(t *testing.T) {
	const all = visibleDevices + "=all"
	for name, c := range map[string]struct {
		env  []string
		spec func(*specs.Spec)
		want string // in the warning or the refusal; "" is neither
	}{
		"unprivileged":          {[]string{all}, nil, `asks for "all", but [request] environment is "privileged"`},
		"optional":              {[]string{all, "GPUHOOK_OPTIONAL=1"}, nil, "[request] environment"},
		"legacy image":          {[]string{"CUDA_VERSION=8.0"}, nil, "legacy CUDA image"},
		"IMEX beside a grant":   {[]string{"NVIDIA_IMEX_CHANNELS=0"}, granting("0"), "NVIDIA_IMEX_CHANNELS is ignored"},
		"every IMEX channel":    {[]string{all, "NVIDIA_IMEX_CHANNELS=all"}, privileged, "list them by number"},
		"a malformed switch":    {[]string{all, "NVIDIA_GDS=enabeld"}, privileged, "NVIDIA_GDS"},
		"privileged":            {[]string{all}, privileged, ""},
		"a grant":               {[]string{all, "NVIDIA_IMEX_CHANNELS=none"}, granting("0"), ""},
		"void":                  {[]string{all, visibleDevices + "=void"}, nil, ""},
		"no request":            {[]string{"NVIDIA_GDS=maybe", "NVIDIA_IMEX_CHANNELS=0"}, nil, ""},
		"no request, long text": {[]string{"CUDA_VERSION=12.4", "NVIDIA_REQUIRE_CUDA=" + strings.Repeat("x", 1e5)}, nil, ""},
	} {
		t.Run(name, func(t *testing.T) {
			b, policy := bundleOf(t, c.env, c.spec), DefaultPolicy()
			policy.Environment = TrustPrivileged
			r, err := b.Request(policy)
			if warnings := strings.Join(r.Ignored, "\n"); err != nil || (warnings == "") != (c.want == "") || !strings.Contains(warnings, c.want) {
				t.Errorf("by default: got %q, %v", warnings, err)
			}
			policy.RefuseIgnored = true
			if _, err = b.Request(policy); (err == nil) != (c.want == "") || !strings.Contains(fmt.Sprint(err), c.want) {
				t.Errorf("with refuse-ignored: got %v", err)
			}
		})
	}
}

func TestRefuseIgnoredListOfMounts(t *testing.T) {
	policy := DefaultPolicy()
	policy.RefuseIgnored = true
	if _, err := bundleOf(t, nil, listing("/dev/null", "0")).Request(policy); err == nil || !strings.Contains(err.Error(), "[request] volume-mounts is off") {
		t.Errorf("a list alone: got %v", err)
	}
	if _, err := bundleOf(t, []string{oneGPU}, listing("/dev/null", "0")).Request(policy); err != nil {
		t.Errorf("a list beside the variable: got %v", err)
	}
}

func TestRefuseIgnoredLeavesWhatACDISpecHasGiven(t *testing.T) {
	policy := DefaultPolicy()
	policy.Environment, policy.RefuseIgnored = TrustNever, true
	for _, asks := range []string{asksForGPU, `"annotations":{"cdi.k8s.io/a":"nvidia.com/gpu=0"}`} {
		for hooks, refused := range map[string]bool{``: true, `{"path":"/usr/bin/nvidia-cdi-hook"}`: false} {
			b := &Bundle{}
			must(t, b.parse([]byte(`{`+asks+`,"hooks":{"createContainer":[`+hooks+`]}}`)))
			if r, err := b.Request(policy); (err != nil) != refused || r.Driver {
				t.Errorf("%s with the hooks [%s]: got %+v, %v", asks, hooks, r, err)
			}
		}
	}
}
