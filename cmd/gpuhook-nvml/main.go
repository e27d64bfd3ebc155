//go:build cgo

// Command gpuhook-nvml asks NVML for the host's GPUs and prints them as JSON.
// It is the only program that loads NVML, and it writes no file of its own.
package main

import (
	"flag"
	"fmt"
	"os"
	"time"

	"github.com/gpuhook/gpuhook/cmd/internal/version"
	"github.com/gpuhook/gpuhook/nvml/query"
)

const usage = `Usage: gpuhook-nvml [--library PATH] [--timeout DURATION] [--version]

Asks NVML for the host's GPUs and prints them as JSON. The other gpuhook
programs run it; "gpuhook list" shows the same for people.

  --library PATH      the NVML to load (default: the loader's libnvidia-ml.so.1)
  --timeout DURATION  how long to wait in all, and a quarter of it for each GPU (default 60s)
`

func main() {
	flag.Usage = func() { fmt.Fprint(os.Stderr, usage) }
	library := flag.String("library", "", "")
	timeout := flag.Duration("timeout", time.Minute, "")
	showVersion := flag.Bool("version", false, "")
	workFrom := flag.Int(query.WorkerFlag, -1, "")
	flag.Parse()

	var err error
	switch {
	case flag.NArg() > 0 || *timeout <= 0:
		flag.Usage()
		os.Exit(2)
	case *showVersion:
		fmt.Println("gpuhook-nvml version", version.Version)
	case *workFrom >= 0:
		err = query.Work(*library, *workFrom)
	default:
		err = query.Print(os.Stdout, *library, *timeout)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "gpuhook-nvml:", err)
		os.Exit(1)
	}
}
