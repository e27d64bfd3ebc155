package cli

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/gpuhook/gpuhook/cmd/gpuhook/internal/doctor"
)

func doctorCommand() *cobra.Command {
	var asJSON bool
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check the host's driver, GPUs, settings and engines",
		Long: `Check that this host can give containers a GPU, and print the command that fixes
each thing that is wrong. Nothing is changed. Without root, it says what it
could not see.

The exit status is 1 if any finding is an error.`,
		Example: `  sudo gpuhook doctor
  gpuhook doctor --timeout 1m
  sudo gpuhook doctor --json | jq '.findings[] | select(.level != "ok")'`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if timeout <= 0 {
				return usageErrorf("--timeout must be more than 0")
			}
			return writeDiagnosis(cmd, doctor.Run(cmd.Context(), timeout), asJSON)
		},
	}
	cmd.Flags().DurationVar(&timeout, "timeout", 30*time.Second, "answer within this `TIME`, even if NVML or a daemon hangs")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}
