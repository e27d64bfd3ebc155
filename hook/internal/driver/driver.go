// Package driver finds what the host's NVIDIA driver consists of: its
// libraries, programs and data files, its device nodes, and what it publishes
// under /proc. It looks at the host alone, never at a container, and writes
// nothing but its entry in the discovery cache.
package driver

import (
	"debug/elf"
	"errors"

	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/nvml/memo"
)

// ErrAbsent means that the host has no driver to offer: there is no
// library, or the kernel module is not loaded. Any other error from Find
// is a driver that is present and broken.
var ErrAbsent = errors.New("no NVIDIA driver")

// Host says where to look for the driver. The zero value finds the usual
// layouts by itself.
type Host struct {
	// Root is the directory that the driver is installed under. If it is empty,
	// "/" is tried, then a driver container's root, then GKE's directory.
	Root string
	// DevRoot is the directory that holds dev/. If it is empty, it is Root when
	// that has dev/nvidiactl, and otherwise "/".
	DevRoot string
	// LibraryDirs are searched before the usual directories. They lie inside Root.
	LibraryDirs []string
	// Extra extends the built-in catalogue.
	Extra []Entry
	// MayChange is set if the caller will load modules and make nodes. Those that
	// a request lacks are then listed for it, where they would else be an error.
	MayChange bool
	// Tried has the outcome of each module that the caller has tried to load.
	Tried map[string]error
	// KeepIMEXChannels exempts their nodes from MayChange: only those that exist are given.
	KeepIMEXChannels bool
	// Cache keeps the list of files between calls.
	Cache memo.Dir

	// system stands for "/" in this package's tests.
	system string
}

// Entry is one row of the catalogue: the files that a capability brings.
type Entry struct {
	Capability string `toml:"capability"`
	// Libraries are bare names such as "libcuda", which stand for the file
	// with the driver's version, or file names, or absolute paths.
	Libraries []string `toml:"libraries"`
	// Programs are file names or absolute paths.
	Programs []string `toml:"programs"`
	// Files are absolute paths, which may hold shell patterns. Each appears
	// at the same path in the container.
	Files []string `toml:"files"`
}

// Driver is an installed driver.
type Driver struct {
	// Platform is Linux, WSL or Tegra.
	Platform string
	// Version is the running module's. It is empty on WSL, and on a Tegra
	// whose kernel driver does not publish one.
	Version string
	// Machine is the architecture of the driver's native libraries.
	Machine elf.Machine
	// NVML is the host path of libnvidia-ml. It is empty only on a Tegra
	// without that library.
	NVML string
	// Root is the host directory that the driver was found under.
	Root string
	// Files holds the files of every capability; Select picks a container's.
	Files   []File
	Skipped []model.Skip
	// Mismatches are what CheckVersions refuses.
	Mismatches []Mismatch

	host Host
	// devices holds the device patterns of a Tegra's lists.
	devices []listedDevice
}

// File is one thing that a container gets from the driver.
type File = model.DriverFile
