package cli

import "github.com/spf13/cobra"

// Tree returns gpuhook's commands, for generating their manual.
func Tree() *cobra.Command { return rootCommand() }
