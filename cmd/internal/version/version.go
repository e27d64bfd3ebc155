// Package version holds the version that all four programs report. It touches no file.
package version

// Version is set at link time by the Makefile. A plain "go build" leaves it at "devel".
var Version = "devel"

// Provides returns the answer to --version under one of the names of NVIDIA's toolkit.
func Provides(name string) string { return name + " is provided by gpuhook version " + Version + "\n" }
