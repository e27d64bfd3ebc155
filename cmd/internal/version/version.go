// Package version holds the version that all four programs report.
package version

// Version is set at link time by the Makefile. A plain "go build" leaves it at "devel".
var Version = "devel"
