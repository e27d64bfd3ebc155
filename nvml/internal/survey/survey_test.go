package survey

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/nvml"
	"github.com/gpuhook/gpuhook/nvml/internal/procfs"
)

// host has one GPU for each information text, at addresses a, b and so on. The
// text "blocks" makes a file that never answers. Only minors below 10 have nodes.
func host(t *testing.T, information ...string) Host {
	root := t.TempDir()
	errs := []error{os.Mkdir(root+"/dev", 0o755)}
	for i, text := range information {
		file := fmt.Sprintf("%s/driver/nvidia/gpus/%c/information", root, 'a'+i)
		errs = append(errs, os.MkdirAll(filepath.Dir(file), 0o755), os.WriteFile(fmt.Sprint(root, "/dev/nvidia", i), nil, 0o666))
		if text == "blocks" {
			errs = append(errs, unix.Mkfifo(file, 0o600))
		} else {
			errs = append(errs, os.WriteFile(file, []byte(text), 0o644))
		}
	}
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
	return Host{Proc: procfs.Root(root), Root: root}
}

// summary is index, address, minor and the start of the error.
func summary(gpus []nvml.GPU) (lines []string) {
	for _, g := range gpus {
		lines = append(lines, fmt.Sprintf("%d %s %d %s%.10s", g.Index, g.PCIAddress, g.Minor, g.UUID, g.Error))
	}
	return lines
}

func TestReconcile(t *testing.T) {
	b := nvml.GPU{PCIAddress: "b", Minor: 1}
	for name, c := range map[string]struct {
		information []string
		gpus        []nvml.GPU
		want        []string
	}{
		"excluded":            {[]string{"Device Minor: 0\nGPU Excluded: Yes", ""}, []nvml.GPU{b}, []string{"0 b 1 "}},
		"another container's": {[]string{"Device Minor: 10", ""}, []nvml.GPU{b}, []string{"0 b 1 "}},
		"never started": {
			[]string{"GPU UUID: GPU-????\nDevice Minor: 0", ""},
			[]nvml.GPU{b},
			[]string{"0 a 0 the kernel", "1 b 1 "},
		},
		"information blocks": {
			[]string{"", "", "blocks"},
			[]nvml.GPU{{PCIAddress: "a"}, {Index: 1, PCIAddress: "b", Minor: 1}, failed(2, nvml.FaultNeedsReset, "hung")},
			[]string{"0 a 0 ", "1 b 1 ", "2 c -1 hung"},
		},
		"unlisted, healthy, lost": {
			[]string{"Device Minor: 0", "", "Device Minor: 2"},
			[]nvml.GPU{b, failed(1, nvml.FaultNeedsReset, "lost")},
			[]string{"0 a 0 the kernel", "1 b 1 ", "2 c 2 lost"},
		},
		"no addresses in NVML": {[]string{"Device Minor: 0"}, []nvml.GPU{{Minor: -1}}, []string{"0  -1 "}},
	} {
		if got := summary(host(t, c.information...).reconcile(c.gpus, time.Second)); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestWorkerIsReplaced(t *testing.T) {
	const crash = `echo '{"Count":3}{"pciAddress":"a"}'`
	for name, c := range map[string]struct{ workers, want []string }{
		"NVML drops the GPU": {
			[]string{crash, `echo '{"Count":2}'`, `echo '{"Count":2}{"pciAddress":"a"}{"index":1,"pciAddress":"c","minor":2}'`},
			[]string{"0 a 0 ", "1 b 1 the kernel", "2 c 2 "},
		},
		"NVML stays down": {[]string{crash, "exit 1"}, []string{"0 a 0 ", "1 b 1 NVML crash", "2 c 2 NVML did n"}},
	} {
		s := Survey{Host: host(t, "", "Device Minor: 1", "Device Minor: 2"), Timeout: time.Minute}
		s.Worker = func(int) []string {
			script := c.workers[0]
			c.workers = c.workers[1:]
			return []string{"/bin/sh", "-c", script}
		}
		if got := summary(s.Run().GPUs); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestFaultsAreReportedByIndex(t *testing.T) {
	s := Survey{Host: host(t, "", "", "Device Minor: 2"), Timeout: time.Minute, Worker: func(int) []string {
		// The third GPU takes the worker down.
		return []string{"/bin/sh", "-c", `echo '{"Count":3}{"pciAddress":"a"}{"index":1,"pciAddress":"b","error":"x","fault":"permission"}'`}
	}}
	if got, want := s.Run().Faults, []nvml.Fault{"", nvml.FaultPermission, nvml.FaultNeedsReset}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
