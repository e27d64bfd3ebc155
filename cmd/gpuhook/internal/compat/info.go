package compat

import (
	"encoding/csv"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/gpuhook/gpuhook/nvml"
)

// WriteInfo prints an inventory in the layouts of "nvidia-container-cli info",
// which scripts parse. It returns a sentence for each GPU that it leaves out.
func WriteInfo(w io.Writer, inventory *nvml.Inventory, asCSV bool) (omitted []string, err error) {
	driver := [][]string{{"NVRM version", "CUDA version"}, {inventory.DriverVersion, inventory.CUDAVersion}}
	gpus := [][]string{{"Device Index", "Device Minor", "Model", "Brand", "GPU UUID", "Bus Location", "Architecture"}}
	for _, gpu := range inventory.GPUs {
		if gpu.Error != "" {
			omitted = append(omitted, fmt.Sprintf("GPU %d has failed: %s", gpu.Index, gpu.Error))
			continue
		}
		// NVML's spelling has a domain of eight digits.
		bus := gpu.PCIAddress
		if digits := strings.Index(bus, ":"); digits >= 0 {
			bus = strings.Repeat("0", max(0, 8-digits)) + bus
		}
		gpus = append(gpus, []string{strconv.Itoa(gpu.Index), strconv.Itoa(gpu.Minor), gpu.Name, brand(gpu), gpu.UUID, bus, gpu.ComputeCapability})
	}
	if asCSV {
		return omitted, csv.NewWriter(w).WriteAll(append(append(driver, nil), gpus...))
	}
	var blocks []string
	for _, table := range [][][]string{driver, gpus} {
		for _, row := range table[1:] {
			var block strings.Builder
			for i, value := range row {
				fmt.Fprintf(&block, "%-15s %s\n", table[0][i]+":", value)
			}
			blocks = append(blocks, block.String())
		}
	}
	_, err = io.WriteString(w, strings.Join(blocks, "\n"))
	return omitted, err
}

func brand(gpu nvml.GPU) string {
	const spellings = "Quadro Tesla NVS GRID GeForce TITAN VApps VPC VCS VWS CloudGaming QuadroRTX NvidiaRTX Nvidia GeForceRTX TitanRTX"
	for name := range strings.FieldsSeq(spellings) {
		if strings.EqualFold(name, gpu.BrandName()) {
			return name
		}
	}
	return gpu.BrandName()
}
