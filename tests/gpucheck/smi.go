package main

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/gpuhook/gpuhook/nvml"
)

// compare checks the inventory against nvidia-smi. Minors are left to the
// containers, where a wrong one shows as the wrong GPU.
func (k *kit) compare(inventory nvml.Inventory) error {
	table, err := k.output(nil, "nvidia-smi", "--query-gpu=index,uuid,pci.bus_id,driver_version,name", "--format=csv,noheader")
	if err != nil {
		return fmt.Errorf("run nvidia-smi: %w", err)
	}
	list, err := k.output(nil, "nvidia-smi", "-L")
	if err != nil {
		return fmt.Errorf("run nvidia-smi -L: %w", err)
	}
	theirs := append(strings.Split(table, "\n"), regexp.MustCompile(`MIG-[^)\s]+`).FindAllString(list, -1)...)

	var gpus, instances []string
	for _, gpu := range inventory.GPUs {
		// nvidia-smi pads the domain to eight digits.
		address := strings.Repeat("0", max(0, len("00000000:00:00.0")-len(gpu.PCIAddress))) + strings.ToUpper(gpu.PCIAddress)
		gpus = append(gpus, fmt.Sprintf("%d, %s, %s, %s, %s", gpu.Index, gpu.UUID, address, inventory.DriverVersion, gpu.Name))
		for _, mig := range gpu.MIG {
			instances = append(instances, mig.UUID)
		}
	}
	if ours := slices.Concat(gpus, instances); !slices.Equal(ours, theirs) {
		return fmt.Errorf("gpuhook lists\n%s\nand nvidia-smi lists\n%s", strings.Join(ours, "\n"), strings.Join(theirs, "\n"))
	}
	return nil
}
