package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/nvml"
	"github.com/gpuhook/gpuhook/spec"
)

// target is a GPU, by its place in the inventory, and one of its MIG devices or wholeGPU.
type target struct{ gpu, mig int }

const wholeGPU = -1

// spellings maps every id that names a device, in lower case, to that device.
func spellings(inventory *nvml.Inventory) map[string]target {
	ids := make(map[string]target, 4*len(inventory.GPUs))
	for g, gpu := range inventory.GPUs {
		index, uuid := strconv.Itoa(gpu.Index), strings.ToLower(gpu.UUID)
		for _, id := range []string{index, "gpu" + index, uuid, gpu.PCIAddress} {
			ids[id] = target{g, wholeGPU}
		}
		for m, mig := range gpu.MIG {
			slot := ":" + strconv.Itoa(mig.Index)
			old := fmt.Sprintf("mig-%s/%d/%d", uuid, mig.GPUInstance, mig.ComputeInstance)
			for _, id := range []string{index + slot, "mig" + index + slot, uuid + slot, strings.ToLower(mig.UUID), old} {
				ids[id] = target{g, m}
			}
		}
	}
	delete(ids, "")
	return ids
}

// canonicalID lowers an id's case, and spells a PCI address as sysfs does:
// nvidia-smi prints a domain of eight digits and lspci none.
func canonicalID(id string) string {
	id = strings.ToLower(id)
	parts := strings.Split(id, ":")
	if len(parts) < 2 || !strings.Contains(parts[len(parts)-1], ".") {
		return id
	}
	if len(parts) == 2 {
		return "0000:" + id
	}
	if domain, err := strconv.ParseUint(parts[0], 16, 32); err == nil {
		return fmt.Sprintf("%04x%s", domain, id[len(parts[0]):])
	}
	return id
}

// SelectGPUs returns the GPUs that ids name, in index order, and the failed
// ones that "all" passed over.
func SelectGPUs(inventory *nvml.Inventory, ids []string, skipFailed bool) (granted, skipped []nvml.GPU, err error) {
	if len(ids) > 0 && len(inventory.GPUs) == 0 {
		return nil, nil, model.ErrNoGPU
	}
	if len(ids) == 1 && ids[0] == "all" {
		return selectAll(inventory, skipFailed)
	}
	known := spellings(inventory)
	chosen := map[target]bool{}
	for _, id := range ids {
		t, ok := known[canonicalID(id)]
		if !ok {
			return nil, nil, fmt.Errorf("%.100q is an unknown device. This host has: %s", id, describeGPUs(inventory.GPUs))
		}
		if gpu := inventory.GPUs[t.gpu]; gpu.Error != "" {
			return nil, nil, fmt.Errorf("%s has failed: %s", model.NameGPU(gpu), gpu.Error)
		}
		chosen[t], chosen[target{t.gpu, wholeGPU}] = true, true
	}
	for g, gpu := range inventory.GPUs {
		if !chosen[target{g, wholeGPU}] {
			continue
		}
		instances := gpu.MIG
		gpu.MIG = nil
		for m, mig := range instances {
			if chosen[target{g, m}] {
				gpu.MIG = append(gpu.MIG, mig)
			}
		}
		granted = append(granted, gpu)
	}
	return granted, nil, nil
}

func selectAll(inventory *nvml.Inventory, skipFailed bool) (granted, skipped []nvml.GPU, err error) {
	for _, gpu := range inventory.GPUs {
		switch {
		case gpu.Error == "":
			granted = append(granted, gpu)
		case skipFailed:
			skipped = append(skipped, gpu)
		default:
			return nil, nil, fmt.Errorf(`%s has failed: %s. Name the GPUs that work, or set failed = "skip" under [devices]. This host has: %s`,
				model.NameGPU(gpu), gpu.Error, describeGPUs(inventory.GPUs))
		}
	}
	if len(granted) == 0 {
		return nil, nil, fmt.Errorf("every GPU has failed; %s: %s", model.NameGPU(skipped[0]), skipped[0].Error)
	}
	return granted, skipped, nil
}

// describeGPUs lists devices on one line, as engines fold or cut others.
func describeGPUs(gpus []nvml.GPU) string {
	var items []string
	for _, gpu := range gpus {
		name := gpu.Name
		if gpu.Error != "" {
			name = "failed"
		}
		items = append(items, fmt.Sprintf("%d %s (%s)", gpu.Index, gpu.UUID, name))
		for _, mig := range gpu.MIG {
			items = append(items, fmt.Sprintf("%d:%d %s (%s)", gpu.Index, mig.Index, mig.UUID, mig.Name))
		}
	}
	return strings.Join(items, ", ")
}

// GrantIDs returns the ids by which the hook will find the same devices.
func GrantIDs(gpus []nvml.GPU) []string {
	var ids []string
	for _, gpu := range gpus {
		if len(gpu.MIG) == 0 {
			ids = append(ids, cmp.Or(gpu.UUID, strconv.Itoa(gpu.Index)))
		}
		for _, mig := range gpu.MIG {
			ids = append(ids, cmp.Or(mig.UUID, fmt.Sprintf("%d:%d", gpu.Index, mig.Index)))
		}
	}
	if len(ids) == 0 {
		return []string{"none"}
	}
	return ids
}

// CUDASees returns how many of the granted devices CUDA will see, and how many
// there are. It reads CUDA_VISIBLE_DEVICES up to the first invalid entry.
func CUDASees(b *spec.Bundle, gpus []nvml.GPU) (value string, seen, count int) {
	value, set := b.LookupEnv("CUDA_VISIBLE_DEVICES")
	var uuids []string
	for _, gpu := range gpus {
		count += max(1, len(gpu.MIG))
		uuids = append(uuids, gpu.UUID, "MIG-"+gpu.UUID)
		for _, mig := range gpu.MIG {
			uuids = append(uuids, mig.UUID)
		}
	}
	if !set {
		return "", count, count
	}
	for entry := range strings.SplitSeq(value, ",") {
		entry = strings.ToLower(strings.TrimSpace(entry))
		n, err := strconv.Atoi(entry)
		// A UUID may be cut short, and the old MIG form goes on after the GPU's.
		prefix, _, _ := strings.Cut(entry, "/")
		valid := err == nil && n >= 0 && n < count ||
			len(prefix) > len("gpu-") && slices.ContainsFunc(uuids, func(uuid string) bool { return strings.HasPrefix(strings.ToLower(uuid), prefix) })
		if !valid || seen == count {
			break
		}
		seen++
	}
	return value, seen, count
}

// CheckCUDAVisibleDevices warns if CUDA would see none of the granted GPUs.
func CheckCUDAVisibleDevices(notes *model.Notes, b *spec.Bundle, gpus []nvml.GPU) {
	value, seen, count := CUDASees(b, gpus)
	if seen > 0 || count == 0 {
		return
	}
	numbers := "the only one is number 0; use that"
	if count > 1 {
		numbers = fmt.Sprintf("they are numbered from 0 to %d; use those numbers", count-1)
	}
	notes.Warn("cuda-visible-devices", "CUDA_VISIBLE_DEVICES=%.100q hides every granted GPU, so cuInit will fail with CUDA_ERROR_NO_DEVICE: "+
		"inside the container %s, or unset the variable", value, numbers)
}
