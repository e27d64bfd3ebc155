package memo

import (
	"fmt"
	"sync"
	"testing"

	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

// meetingProbe lets no probe go on until a number of them have begun. If they
// take turns, the first gives up and fails its start.
const meetingProbe = `#!/bin/sh
PATH=/usr/bin:/bin
echo >>/tmp/probes
timeout 40 sh -c 'until [ $(wc -l </tmp/probes) -ge %d ]; do sleep 0.05; done' || { echo "no other probe began" >&2; exit 1; }
exec /opt/gpuhook-nvml "$@"
`

func TestColdStartsDoNotQueueWhenNothingCanBeStored(t *testing.T) {
	t.Parallel()
	const tmpfs = "mount -t tmpfs -o mode=755,"
	for name, script := range map[string]string{
		"no free block":            tmpfs + "size=1 full $D; echo >$D/fill",
		"no free inode":            tmpfs + "nr_inodes=2 full $D; touch $D/inventory.lock",
		"read-only":                tmpfs + "rw ro $D; touch $D/inventory.lock; mount -o remount,ro $D",
		"a directory in its place": "mkdir $D/inventory",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const starts = 4
			h := &host{Host: simtest.New(t, simhost.Options{}), t: t}
			h.Sh("D=/run/gpuhook; mkdir $D; " + script + "; mv " + simhost.BinDir + "/gpuhook-nvml /opt")
			h.WriteFile(simhost.BinDir+"/gpuhook-nvml", fmt.Sprintf(meetingProbe, starts), 0o755)
			var wg sync.WaitGroup
			for i := range starts {
				b := h.bundle("0").Bundle
				wg.Go(func() {
					if r, err := b.Run(doors[i%2], "ls", "/dev/nvidia2"); err != nil || r.ExitCode != 0 {
						t.Errorf("%s: %v", r, err)
					}
				})
			}
			wg.Wait()
		})
	}
}
