package hook

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/gpuhook/gpuhook/nvml"
)

func FuzzPasswd(f *testing.F) {
	f.Add("root:x:0:0::/root:/bin/sh\n#old:x:7:7::/old:\napp:x:7:7::/home/app:/bin/sh\r\n", uint32(7))
	f.Add("a:x:70:7::/a:\nb:x:7\n", uint32(7))
	f.Fuzz(func(t *testing.T, passwd string, uid uint32) {
		entry := regexp.MustCompile(fmt.Sprintf(`^([^:#][^:]*|):[^:]*:%d:[^:]*:[^:]*:([^:]*)`, uid))
		var want []string
		for line := range strings.Lines(passwd) {
			if want = entry.FindStringSubmatch(strings.TrimSpace(line)); want != nil {
				break
			}
		}
		name, home, found := lookupUser([]byte(passwd), uid)
		if found != (want != nil) || found && (name != want[1] || home != want[2]) {
			t.Errorf("got %q %q %v, want %q", name, home, found, want)
		}
	})
}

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
		granted, _, err := selectGPUs(inventory, ids, false)
		if err != nil {
			if len(granted) > 0 {
				t.Errorf("%v, yet %v are granted", err, granted)
			}
			return
		}
		named := map[int]bool{}
		for _, id := range ids {
			one, _, _ := selectGPUs(inventory, []string{id}, false)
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
