//go:build cgo

package query

import (
	"cmp"
	"fmt"

	gonvml "github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gpuhook/gpuhook/nvml"
)

// gpu asks about one GPU. After a failure it has what was learned until then.
func (s *session) gpu(index int) nvml.GPU {
	g := nvml.GPU{Index: index, Minor: -1}
	d, ret := s.api.DeviceGetHandleByIndex(index)
	for _, step := range []func(gonvml.Device, *nvml.GPU) gonvml.Return{s.identify, s.describe, s.partitions} {
		if ret == gonvml.SUCCESS {
			ret = step(d, &g)
		}
	}
	switch {
	case ret == gonvml.SUCCESS:
	case broken(ret):
		g.Error, g.Fault = quote(ret)+": reset it (nvidia-smi --gpu-reset) or reboot", nvml.FaultNeedsReset
	case forbidden(ret):
		g.Error = quote(ret) + ": check its node's mode and group, and the device cgroup"
	default:
		g.Error = quote(ret) + ": see nvidia-smi and dmesg"
	}
	return g
}

func broken(ret gonvml.Return) bool {
	return ret == gonvml.ERROR_GPU_IS_LOST || ret == gonvml.ERROR_RESET_REQUIRED
}

// identify asks for what a grant depends on. WSL and Tegra support only the UUID.
func (s *session) identify(d gonvml.Device, g *nvml.GPU) (failure gonvml.Return) {
	answered := func(ret gonvml.Return) bool {
		if !unsupported(ret) {
			failure = cmp.Or(failure, ret)
		}
		return ret == gonvml.SUCCESS
	}
	if uuid, ret := d.GetUUID(); answered(ret) {
		g.UUID = uuid
	}
	if minor, ret := ask(s, "nvmlDeviceGetMinorNumber", d.GetMinorNumber); answered(ret) {
		g.Minor = minor
	}
	if info, ret := ask(s, "nvmlDeviceGetPciInfo_v3", d.GetPciInfo); answered(ret) {
		g.PCIAddress = pciAddress(info)
	}
	return failure
}

// pciAddress respells NVML's "00000000:3B:00.0" as the kernel does.
func pciAddress(info gonvml.PciInfo) string {
	id := make([]byte, len(info.BusId))
	for i, c := range info.BusId {
		id[i] = byte(c)
	}
	var domain, bus, device, function uint32
	if _, err := fmt.Sscanf(string(id), "%x:%x:%x.%x", &domain, &bus, &device, &function); err != nil {
		return ""
	}
	return fmt.Sprintf("%04x:%02x:%02x.%x", domain, bus, device, function)
}

// describe asks for what a GPU works without. Such a query may be refused: that
// for memory, for one, takes privilege once MIG is on.
func (s *session) describe(d gonvml.Device, g *nvml.GPU) (failure gonvml.Return) {
	answered := func(ret gonvml.Return) bool {
		if broken(ret) {
			failure = ret
		}
		return ret == gonvml.SUCCESS
	}
	g.Name = s.name(d)
	if brand, ret := ask(s, "nvmlDeviceGetBrand", d.GetBrand); answered(ret) {
		g.Brand = int(brand)
	}
	if s.has("nvmlDeviceGetCudaComputeCapability") {
		if major, minor, ret := d.GetCudaComputeCapability(); answered(ret) {
			g.ComputeCapability = fmt.Sprintf("%d.%d", major, minor)
		}
	}
	if memory, ret := ask(s, "nvmlDeviceGetMemoryInfo", d.GetMemoryInfo); answered(ret) {
		g.MemoryBytes = memory.Total
	}
	if mode, ret := ask(s, "nvmlDeviceGetPersistenceMode", d.GetPersistenceMode); answered(ret) {
		g.Persistence = mode == gonvml.FEATURE_ENABLED
	}
	return failure
}

func (s *session) name(d gonvml.Device) string {
	if name, ret := ask(s, "nvmlDeviceGetName", d.GetName); ret == gonvml.SUCCESS {
		return name
	}
	return ""
}

func (s *session) partitions(d gonvml.Device, g *nvml.GPU) gonvml.Return {
	if !s.has("nvmlDeviceGetMigMode", "nvmlDeviceGetMaxMigDeviceCount", "nvmlDeviceGetMigDeviceHandleByIndex",
		"nvmlDeviceGetGpuInstanceId", "nvmlDeviceGetComputeInstanceId") {
		return gonvml.SUCCESS
	}
	mode, _, ret := d.GetMigMode()
	if unsupported(ret) {
		return gonvml.SUCCESS
	}
	if ret != gonvml.SUCCESS || mode != gonvml.DEVICE_MIG_ENABLE {
		return ret
	}
	g.MIGEnabled = true
	slots, ret := d.GetMaxMigDeviceCount()
	if ret != gonvml.SUCCESS {
		return ret
	}
	for slot := range slots {
		switch device, ret := s.partition(d, slot); ret {
		case gonvml.SUCCESS:
			g.MIG = append(g.MIG, device)
		case gonvml.ERROR_NOT_FOUND, gonvml.ERROR_INVALID_ARGUMENT, gonvml.ERROR_NO_PERMISSION:
			// Empty, which drivers say in two ways, or not ours. Later slots may be in use.
		default:
			return ret
		}
	}
	return gonvml.SUCCESS
}

func (s *session) partition(parent gonvml.Device, slot int) (nvml.MIGDevice, gonvml.Return) {
	d, ret := parent.GetMigDeviceHandleByIndex(slot)
	if ret != gonvml.SUCCESS {
		return nvml.MIGDevice{}, ret
	}
	uuid, uuidRet := d.GetUUID()
	gi, giRet := d.GetGpuInstanceId()
	ci, ciRet := d.GetComputeInstanceId()
	return nvml.MIGDevice{Index: slot, UUID: uuid, Name: s.name(d), GPUInstance: gi, ComputeInstance: ci}, cmp.Or(uuidRet, giRet, ciRet)
}
