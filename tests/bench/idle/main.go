// Command idle is the least that a Go program can do as a shim or as a hook. The
// benchmark builds it, to show what a start costs before any work of gpuhook's.
//
//go:debug updatemaxprocs=0
package main

import (
	"os"
	"syscall"
)

// runtime is set by the linker.
var runtime string

func main() {
	if os.Args[0] == "gpuhook-prestart" {
		return
	}
	panic(syscall.Exec(runtime, os.Args, os.Environ()))
}
