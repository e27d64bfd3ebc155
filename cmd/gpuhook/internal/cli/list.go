package cli

import (
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/gpuhook/gpuhook/cmd/gpuhook/internal/page"
	"github.com/gpuhook/gpuhook/hook"
	"github.com/gpuhook/gpuhook/nvml"
)

func listCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List the host's GPUs and MIG devices",
		Long: `List the host's GPUs and MIG devices, as NVML reports them now. The index, the
UUID and the PCI address are all valid in NVIDIA_VISIBLE_DEVICES.`,
		Example: `  gpuhook list
  gpuhook list --json | jq -r '.gpus[].uuid'`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			inventory, err := hook.Load(hook.Options{}).Inventory()
			if err != nil {
				return err
			}
			if asJSON {
				return writeInventoryJSON(cmd.OutOrStdout(), inventory)
			}
			return writeInventory(cmd.OutOrStdout(), inventory)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func writeInventoryJSON(w io.Writer, inventory *nvml.Inventory) error {
	if inventory.GPUs == nil {
		inventory.GPUs = []nvml.GPU{}
	}
	return page.JSON(w, struct {
		Version int `json:"version"`
		*nvml.Inventory
	}{1, inventory})
}

func writeInventory(w io.Writer, inventory *nvml.Inventory) error {
	if inventory.DriverVersion != "" {
		fmt.Fprintf(w, "Driver %s, CUDA %s\n\n", inventory.DriverVersion, inventory.CUDAVersion)
	}
	if len(inventory.GPUs) == 0 {
		_, err := fmt.Fprintln(w, "The driver finds no GPU.")
		return err
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "INDEX\tMINOR\tPCI ADDRESS\tUUID\tNAME")
	for _, gpu := range inventory.GPUs {
		minor, name := "-", gpu.Name
		if gpu.Minor >= 0 {
			minor = fmt.Sprint(gpu.Minor)
		}
		if gpu.Error != "" {
			name = "(failed)"
		}
		fmt.Fprintf(table, "%d\t%s\t%s\t%s\t%s\n", gpu.Index, minor, gpu.PCIAddress, gpu.UUID, name)
		for _, mig := range gpu.MIG {
			fmt.Fprintf(table, "%d:%d\t\t\t%s\t%s\n", gpu.Index, mig.Index, mig.UUID, mig.Name)
		}
	}
	if err := table.Flush(); err != nil {
		return err
	}
	for _, gpu := range inventory.GPUs {
		if gpu.Error != "" {
			fmt.Fprintf(w, "\nGPU %d has failed: %s\n", gpu.Index, gpu.Error)
		}
	}
	return nil
}
