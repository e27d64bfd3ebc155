// Package driver finds what the host's NVIDIA driver consists of: its
// libraries, programs and data files, its device nodes, and what it publishes
// under /proc. It looks at the host alone, never at a container.
package driver

import (
	"debug/elf"
	"errors"

	"github.com/gpuhook/gpuhook/nvml/memo"
)

// ErrAbsent means that the host has no driver to offer: there is no
// library, or the kernel module is not loaded. Any other error from Find
// is a driver that is present and broken.
var ErrAbsent = errors.New("no NVIDIA driver")

// The values of Driver.Platform.
const (
	Linux = "linux"
	WSL   = "wsl"
	Tegra = "tegra"
)

// Host says where to look for the driver. The zero value finds the usual
// layouts by itself.
type Host struct {
	// Root is the folder that the driver is installed under. If it is empty,
	// "/" is tried, then a driver container's root, then GKE's folder.
	Root string
	// DevRoot is the folder that holds dev/. If it is empty, it is Root when
	// that has dev/nvidiactl, and otherwise "/".
	DevRoot string
	// LibraryDirs are searched before the usual folders. They lie inside Root.
	LibraryDirs []string
	// Extra extends the built-in catalogue.
	Extra []Entry
	// LoadModules lets the real root user load kernel modules and create
	// device nodes that a request needs.
	LoadModules bool
	// BeforeModprobe, if set, runs before a module is loaded, and can prevent that.
	BeforeModprobe func() error
	// KeepIMEXChannels exempts their nodes from that: only those that exist are given.
	KeepIMEXChannels bool
	// Memo keeps the list of files between calls.
	Memo memo.Dir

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
	// Root is the host folder that the driver was found under.
	Root string
	// Files holds the files of every capability; Select picks a container's.
	Files   []File
	Skipped []Skip
	// Mismatches are what CheckVersions refuses.
	Mismatches []Mismatch

	host Host
	// devices holds the device patterns of a Tegra's lists.
	devices []listedDevice
}

// Kind says how a File gets into a container.
type Kind string

// The kinds of File.
const (
	Library Kind = "library"
	Program Kind = "program"
	Data    Kind = "data"
	Socket  Kind = "socket"
	Folder  Kind = "folder"
	Link    Kind = "link"
)

// File is one thing that a container gets from the driver.
type File struct {
	Kind Kind
	// Source is the host path, with links resolved inside the driver's root.
	Source string
	// Name is the name of a Library or Program in the container's library or
	// program folder. It may have one sub-folder, as in "vdpau/x".
	Name string
	// Soname is a Library's DT_SONAME. It may be empty, or equal to Name.
	Soname string
	// Aliases are further links to a Library, relative to the library folder.
	// They never repeat Name or Soname.
	Aliases []string
	// Is32 marks a 32-bit library of a 64-bit driver.
	Is32 bool
	// Path is the absolute place of a Data, Socket, Folder or Link in the
	// container. A Library or Program that has one must appear there too.
	Path string
	// Target is what a Link points to.
	Target string
	// Content, if not nil, is written at Path in place of binding Source.
	Content []byte
	// Writable is set on sockets and the MPS folder.
	Writable bool
	// Capabilities are those that bring the file.
	Capabilities []string
	// Reason tells a person why the file is given.
	Reason string
}

// Skip is something that a container does not get, and why.
type Skip struct {
	Name, Reason string
	Capabilities []string
	// Warn is set if the container is likely to miss it. The other skips are
	// usual, and of interest only to someone who asks.
	Warn bool
}

// Usual is the Reason of a file that its capabilities always bring.
const Usual = "a part of the driver"
