package driver

import (
	"os"
	"reflect"
	"testing"

	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/nvml"
)

// Making a device node needs root, so the nodes that work are tested end to
// end. Here /dev/null stands for a node with the wrong numbers.

func TestMissingNodesGetACommand(t *testing.T) {
	l := newLayout(t)
	l.write(procDriver+"/params", "DeviceFileUID: 0\nDeviceFileGID: 44\nDeviceFileMode: 432\n")
	d, node := &Driver{Platform: model.Linux, Root: l.root}, l.path(controlNode)

	_, err := l.host().Nodes(d, NodeRequest{})
	expectError(t, err, `"sudo mknod -m 660 `+node+` c 195 255 && sudo chown 0:44 `+node+`"`)
	l.link(controlNode, os.DevNull)
	_, err = l.host().Nodes(d, NodeRequest{})
	expectError(t, err, "stale", "1:3", "195:255", "sudo rm "+node+" && sudo mknod")
	l.remove(controlNode)
	l.write(controlNode, "")
	_, err = l.host().Nodes(d, NodeRequest{})
	expectError(t, err, "not a character device")
}

func TestStaleMajorIsNotUsed(t *testing.T) {
	l := newLayout(t)
	l.link(dxgNode, os.DevNull)
	l.link("/dev/gdrdrv", os.DevNull)
	l.link("/dev/nvidia-fs0", os.DevNull)
	l.link("/dev/nvidia-nvswitch0", os.DevNull)
	l.write("/proc/devices", "Character devices:\n  1 gdrdrv\n240 nvidia-fs\n\nBlock devices:\n  1 nvidia-nvswitch\n")
	devices, err := l.host().Nodes(&Driver{Platform: model.WSL}, NodeRequest{GDRCopy: true, GDS: true, NVSwitch: true, MOFED: true})
	l.check(err)
	nodes, skipped := devices.Nodes, devices.Skipped
	if len(nodes) != 2 || nodes[0].Path != dxgNode || nodes[1].Path != "/dev/gdrdrv" {
		t.Errorf("nodes are %+v", nodes)
	}
	l.expectSkip(skipped, "/dev/nvidia-fs0", "has major 1", "now has 240", "warn")
	l.expectSkip(skipped, "/dev/nvidia-nvswitch0", "does not list nvidia-nvswitch")
	l.expectSkip(skipped, "/dev/infiniband/uverbs*", "no such node")
}

func TestProcMask(t *testing.T) {
	l := newLayout(t)
	dir := l.root + procDriver
	l.write(procDriver+"/version", "v\n")
	l.write(procDriver+"/params", "ModifyDeviceFiles: 1\nDeviceFileMode: 438\n")
	for _, name := range []string{
		"gpus/0000:3b:00.0/information", "gpus/0000:5e:00.0/information", "capabilities/mig/config", "capabilities/mig/monitor",
		"capabilities/gpu2/mig/gi1/access", "capabilities/gpu2/mig/gi1/ci0/access", "capabilities/gpu2/mig/gi1/ci1/access",
		"capabilities/gpu2/mig/gi5/access", "capabilities/gpu0/mig/gi1/access",
	} {
		l.write(procDriver+"/"+name, "")
	}
	gpus := []nvml.GPU{{Index: 0, Minor: 2, PCIAddress: "0000:3b:00.0", MIG: []nvml.MIGDevice{{GPUInstance: 1, ComputeInstance: 1}}}}
	expect := func(r NodeRequest, bound ...string) {
		t.Helper()
		want := []model.ProcFile{{Path: "params", Content: []byte("ModifyDeviceFiles: 0\nDeviceFileMode: 438\n")}, {Path: "version", Content: []byte("v\n")}}
		for _, name := range bound {
			want = append(want, model.ProcFile{Path: name, Source: dir + "/" + name})
		}
		if got, err := procMask(dir, r); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("mask is %q, %v; want %q", got, err, want)
		}
	}
	expect(NodeRequest{})
	expect(NodeRequest{GPUs: gpus, MIGMonitor: true},
		"gpus/0000:3b:00.0", "capabilities/gpu2/mig/gi1/access", "capabilities/gpu2/mig/gi1/ci1/access", "capabilities/mig/monitor")
	expect(NodeRequest{GPUs: gpus, MIGConfig: true}, "gpus/0000:3b:00.0", "capabilities/gpu2/mig", "capabilities/mig/config")
	if files, err := procMask(l.root+"/none", NodeRequest{GPUs: gpus}); files != nil || err != nil {
		t.Errorf("without the folder: %q, %v", files, err)
	}
}
