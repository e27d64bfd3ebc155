package released

import (
	"strings"
	"testing"
)

// filter is a script that puts a sed expression behind gpuhook's output.
func filter(expression string) string {
	return `cd /usr/local/bin; mv gpuhook gpuhook-real
		printf '#!/bin/sh\ngpuhook-real "$@" | sed %s\n' '` + expression + `' >gpuhook; chmod +x gpuhook`
}

// A fault changes the programs, or makes a stored file one that they no longer
// understand. For the check, that is the same as programs that stopped understanding the file.
func TestTranscriptsCanFail(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		transcript, fault string
		// want is a part of the report, which starts with the step that noticed.
		want string
	}{
		"a JSON key is renamed":     {"output", filter("s/pciAddress/busID/"), "gpus[0].pciAddress"},
		"a setting is unknown":      {"settings", "sed -i s/^failed/on-failure/ /kept/packaged.toml", "program settings /kept/packaged.toml"},
		"a setting is ignored":      {"settings", "sed -i /^failed/d /changed.toml", `Devices.Failed = "skip"`},
		"a variable is ignored":     {"variables", `mkdir /etc/gpuhook; echo 'request.environment = "never"' >/etc/gpuhook/config.toml`, "NVIDIA_VISIBLE_DEVICES=all"},
		"the records are not found": {"configure", "mv /var/lib/gpuhook/engines /var/lib/gpuhook/moved", "default-runtime"},
		"the store is not opened":   {"store", "echo 2 >/var/cache/gpuhook/layout", "cache list"},
		"a tool's cache moves":      {"store", "cd /var/cache/gpuhook/caches/*old*/tools; mv triton moved", "cat kernel"},
		"the report is not read":    {"report", `sed -i '/"version"/s/1/2/' /kept/report.json`, "gpus has length 2"},
		"a hook entry is refused":   {"cdi", "sed -i s/--grant/--give/ /run/cdi/gpuhook.json", "--device=nvidia.com/gpu=0"},
		"old edits stay":            {"bundle", "sed -i s/GPUHOOK_ADDED/GPUHOOK_EDITS/ /kept/config.json", "$ gpuhook-runtime run"},
		"an old layer is in the way": {
			"layer", "echo '#error in the way' >/kept/layer/usr/local/include/nvtx3/nvToolsExt.h", "#error in the way",
		},
		"a manifest renames a container": {
			"deployment", "sed -i 's/name: plugin/name: main/' /source/packaging/kubernetes/daemonset.yaml", "container plugin",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tr := readTranscript(t, firstRelease.path("transcripts/"+c.transcript+".txtar"))
			s := newStage(t, firstRelease, tr)
			s.host.Sh(c.fault)
			if err := tr.replay(s); err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v\nwant a failure with %q", err, c.want)
			}
		})
	}
}
