package plan

import (
	"strings"
	"testing"

	"github.com/gpuhook/gpuhook/nvml"
)

// A list of ids grants a GPU only if one of them grants it alone, and one id never grants two.
func FuzzDeviceIDs(f *testing.F) {
	inventory := &nvml.Inventory{GPUs: []nvml.GPU{
		{Index: 0, UUID: "GPU-aa", PCIAddress: "0000:3b:00.0"},
		{Index: 1, UUID: "GPU-bb", PCIAddress: "0000:3c:00.0"},
		{Index: 2, UUID: "GPU-cc", PCIAddress: "0000:3d:00.0", Error: "lost"},
	}}
	for _, seed := range []string{"0", "gpu-BB,3b:00.0", "00000000:3C:00.0", "2", "0,,1", "0:0", "-1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, list string) {
		ids := strings.Split(list, ",")
		granted, _, err := SelectGPUs(inventory, ids, false)
		if err != nil {
			if len(granted) > 0 {
				t.Errorf("%v, yet %v are granted", err, granted)
			}
			return
		}
		named := map[int]bool{}
		for _, id := range ids {
			one, _, _ := SelectGPUs(inventory, []string{id}, false)
			if len(one) != 1 || one[0].Error != "" {
				t.Fatalf("%q grants %v", id, one)
			}
			named[one[0].Index] = true
		}
		for _, gpu := range granted {
			if !named[gpu.Index] || len(named) != len(granted) {
				t.Errorf("got %v, want %v", granted, named)
			}
		}
	})
}
