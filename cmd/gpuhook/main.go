// Command gpuhook inspects and sets up a host for GPU containers. It only calls package cli.
package main

import (
	"os"

	"github.com/gpuhook/gpuhook/cmd/gpuhook/internal/cli"
)

func main() {
	os.Exit(cli.Run(os.Args, os.Stdout, os.Stderr))
}
