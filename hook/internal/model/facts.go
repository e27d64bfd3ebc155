// Package model holds the values that pass between the parts of the hook: the
// facts of the host, the container's process, the plan and its operations. All of
// them can be saved as JSON. The package touches no file, and imports none of the
// packages that use it.
package model

import (
	"debug/elf"

	"github.com/gpuhook/gpuhook/nvml"
	"github.com/gpuhook/gpuhook/spec"
)

// Facts is what the planner knows of the host. Only the parts that a request
// needs are gathered, and gathering stops at the first failure of the driver.
type Facts struct {
	// Arch is the host's architecture, as Go names it.
	Arch string
	// Rootless is set for a plain user, and for root in a user namespace.
	Rootless bool

	Settings      Settings
	SettingsError *Failure

	Driver      *Driver
	Inventory   *nvml.Inventory
	DriverError *Failure

	// DriverModule is set if the driver is installed, its module is not loaded, and we may load it.
	DriverModule *Module

	// Devices are those of the GPUs that the request selects.
	Devices      Devices
	DevicesError *Failure

	// Proc is what the container should see in /proc/driver/nvidia.
	Proc      []ProcFile
	ProcError *Failure

	// HeaderDir is the host's nvtx3 directory, and HeaderReason says where it comes from.
	HeaderDir, HeaderReason string
	HeaderError             *Failure

	// Store is the directory of the shared caches, if the settings allow the one that is asked for.
	Store      string
	StoreOnNFS bool
	StoreError *Failure

	// ShmSize is the size of the host's tmpfs that the spec binds on /dev/shm, or 0.
	ShmSize int64
}

// Settings is the part of the settings that the planner reads.
type Settings struct {
	Policy                             spec.Policy
	SkipFailedGPUs, ForwardCompat      bool
	EditCgroup, ProcessGroup, MaskProc bool
	CacheTmpfsSize, ShmSize            int64
}

// Failure is an error that is kept as a fact. Only its message outlives JSON.
type Failure struct {
	Message string
	// Absent means that the host has no driver or no GPU, and not a broken one.
	Absent bool
	Err    error `json:"-"`
}

func (f *Failure) Error() string { return f.Message }
func (f *Failure) Unwrap() error { return f.Err }

// The values of Driver.Platform.
const (
	Linux = "linux"
	WSL   = "wsl"
	Tegra = "tegra"
)

// Driver is the part of the host's driver that a request's capabilities select.
type Driver struct {
	Platform string
	// Version is the running module's. It is empty on WSL and on some Tegra systems.
	Version string
	Machine elf.Machine
	// Graphics is set if the capabilities bring EGL and Vulkan.
	Graphics bool
	Files    []DriverFile
	Skipped  []Skip
}

// Kind says how a DriverFile gets into a container.
type Kind string

// The kinds of DriverFile.
const (
	Library   Kind = "library"
	Program   Kind = "program"
	Data      Kind = "data"
	Socket    Kind = "socket"
	Directory Kind = "folder"
	Symlink   Kind = "link"
)

// DriverFile is one thing that a container gets from the driver.
type DriverFile struct {
	Kind Kind
	// Source is the host path, with links resolved inside the driver's root.
	Source string
	// Name is the name of a Library or Program in the container's library or
	// program directory. It may have one subdirectory, as in "vdpau/x".
	Name string
	// Soname is a Library's DT_SONAME. It may be empty, or equal to Name.
	Soname string
	// Aliases are further links to a Library, relative to the library directory.
	// They never repeat Name or Soname.
	Aliases []string
	// Is32 marks a 32-bit library of a 64-bit driver.
	Is32 bool
	// Path is where a file of any other kind belongs in the container. A Library
	// or Program that has one must appear there too.
	Path string
	// Target is what a Symlink points to.
	Target string
	// Content, if not nil, is written at Path in place of binding Source.
	Content []byte
	// Writable is set on sockets and the MPS directory.
	Writable bool
	// Capabilities are those that bring the file.
	Capabilities []string
	// Reason tells a person why the file is given.
	Reason string
}

// UsualReason is the Reason of a file that its capabilities always bring.
const UsualReason = "a part of the driver"

// Skip is a part of the driver that a container does not get, and why.
type Skip struct {
	Name, Reason string
	Capabilities []string
	// Warn is set if the container is likely to miss it. The other skips are
	// usual, and of interest only to someone who asks.
	Warn bool
}

// Devices holds a request's device nodes, and what the host lacks for them.
type Devices struct {
	Nodes []Node
	// Missing has an entry, by Node.Path, for each node that the host lacks or has with stale numbers.
	Missing map[string]MissingNode
	// Modules are those that some of the nodes wait for.
	Modules []Module
	Skipped []Skip
}

// Node is a character device that a container gets.
type Node struct {
	// Path is the node's place in the container.
	Path         string
	HostPath     string
	Major, Minor uint32
	// Mode holds the permission bits.
	Mode     uint32
	UID, GID uint32
	Reason   string
	// Links are further paths in the container that lead to the node.
	Links []string
}

// Device returns the node's numbers.
func (n Node) Device() Device { return Device{n.Major, n.Minor} }

// Ownership returns the node's owner, group and mode.
func (n Node) Ownership() *Ownership { return &Ownership{n.UID, n.GID, n.Mode} }

// MissingNode describes a node that has to be made on the host.
type MissingNode struct {
	// Optional marks a node that a container can do without.
	Optional bool
	// PerRequest marks the node of a MIG capability or an IMEX channel. The
	// others are those that a module always has.
	PerRequest bool
}

// Module is a kernel module. Root is the root of the driver container that has
// it, or "" if it is the host's own.
type Module struct{ Name, Root string }

// ProcFile is one entry of the /proc/driver/nvidia that a container sees.
type ProcFile struct {
	// Path is relative to that directory.
	Path string
	// Content is the text of a file that has no Source.
	Content []byte
	// Source is a host file or directory to bind.
	Source string
}
