package model

import (
	"cmp"
	"fmt"
	"strings"
)

// Action is what an operation does. Each can be repeated: it leaves alone what is right already.
type Action string

// The actions on the host, which package host carries out.
const (
	// LoadModule runs modprobe for the module that Path names, under the root Source if that is set.
	LoadModule Action = "load-module"
	// MakeHostNode makes Device's node, which the container knows as Target. With Undo set, a start that fails removes it again.
	MakeHostNode Action = "make-host-node"
	// LinkDevChar gives the node Target its link in /dev/char, by which systemd knows it.
	LinkDevChar Action = "link-dev-char"
)

// The actions in the container, which package apply carries out.
const (
	// MountTmpfs mounts a tmpfs of Size bytes.
	MountTmpfs Action = "mount-tmpfs"
	// MaskProc mounts a tmpfs on /proc/driver/nvidia, unless the container has the host's own /proc.
	MaskProc Action = "mask-proc"
	// Seal makes a tmpfs of ours read-only.
	Seal Action = "make-read-only"
	// Mkdir makes a directory, and with the same ownership any that are missing above it.
	Mkdir Action = "mkdir"
	// Chown changes the ownership of a directory, which must still be the file Found.
	Chown Action = "chown"
	// Chmod changes the mode of a directory or a device node.
	Chmod Action = "chmod"
	// Mknod makes Device's node.
	Mknod Action = "mknod"
	// MakeLink makes a symbolic link to Target, in place of the file or link that is there.
	MakeLink Action = "symlink"
	// Remove removes a link.
	Remove Action = "remove"
	// WriteFile replaces a file with Content.
	WriteFile Action = "write"
	// Bind mounts the host's file or directory Source.
	Bind Action = "bind"
	// BindOurs mounts Source, which lies in a tmpfs of ours.
	BindOurs Action = "bind-ours"
	// CopyFromHost and CopyFromImage copy the directory Source, and replace no file that has content.
	// The file that Target names goes last, so that the next start completes a copy that was cut short.
	CopyFromHost  Action = "copy-from-host"
	CopyFromImage Action = "copy-from-image"
	// AllowDevices opens the device cgroup for those of Devices that the spec does not allow.
	AllowDevices Action = "allow-devices"
	// CheckDevice fails if the device cgroup denies the host's node Source.
	CheckDevice Action = "check-device"
	// JoinCache records the container as a user of Share, in the store at Path on the host.
	JoinCache Action = "join-cache"
	// BindShared mounts the store's directory Source. If Owner is set, that user must be able to write it.
	// The last name of Source is one of the Tools of the cache that was joined.
	BindShared Action = "bind-shared"
	// Warn only gives its warning. It is the last resort of another operation.
	Warn Action = "warn"
	// WriteReport writes the container's report into the directory Path.
	WriteReport Action = "write-report"
)

// Access is what the container may do through a bind mount. None allows setuid.
type Access string

// The kinds of bind mount.
const (
	ReadExecute      Access = "read-only"
	ReadWrite        Access = "writable, noexec"
	ReadWriteExecute Access = "writable"
	UseDevice        Access = "device"
)

// Role says what an operation gives the container, for those that a Summary lists.
// The role of one of the driver's files is its Kind.
type Role string

// The roles beside the driver's files.
const (
	RoleHeaders Role = "headers"
	RoleLink    Role = Role(Symlink)
	RoleLoader  Role = "loader"
	RoleCache   Role = "cache"
)

// Operation is one change. The comment of each Action names the fields that it uses.
type Operation struct {
	Action Action
	// Path is in the container, unless the action is on the host.
	Path           string
	Source, Target string
	Content        []byte
	// Owner is given to what the operation creates. DirMode is for the directories of a copy.
	Owner   *Ownership
	DirMode uint32
	Access  Access
	Size    int64
	// Reserve makes a new tmpfs a Reserved place.
	Reserve bool
	// AsProcess makes a link in a Scratch volume, with no more than the process's rights.
	AsProcess bool
	Undo      bool
	Found     FileID
	Device    Device
	Devices   []Device
	Share     *Share

	Role   Role
	Reason string

	// Needs is the Path of an earlier operation. If that failed, this one goes
	// straight to Otherwise. It then gives no warning, and does not stop the start.
	Needs string
	OnFailure
}

// OnHost reports whether the operation's Path is the host's.
func (op *Operation) OnHost() bool {
	return op.Action == LoadModule || op.Action == MakeHostNode || op.Action == LinkDevChar || op.Action == JoinCache
}

// Detail returns what a person needs to know beside the operation's action and path.
func (op *Operation) Detail() string {
	switch op.Action {
	case Mknod, MakeHostNode:
		return op.Device.String()
	case AllowDevices:
		return strings.Trim(fmt.Sprint(op.Devices), "[]")
	case MountTmpfs, MaskProc:
		return fmt.Sprintf("size=%d", op.Size)
	case WriteFile:
		return fmt.Sprintf("%d bytes", len(op.Content))
	}
	return cmp.Or(op.Source, op.Target)
}

// OnFailure says what happens if an operation fails.
type OnFailure struct {
	// Otherwise runs in its place.
	Otherwise []*Operation
	// Required stops the start, unless Otherwise makes up for the failure.
	Required bool
	// Warning is the code of the warning that is given if the start goes on. Without one, the failure does not matter.
	Warning string
	// Context goes before the error's own words, and Advice after them.
	Context, Advice string
	// Once gives one warning for all operations with this Reason, which on a full disk would all fail.
	Once bool
}

// Device is the numbers of a character device.
type Device struct{ Major, Minor uint32 }

func (d Device) String() string { return fmt.Sprintf("%d:%d", d.Major, d.Minor) }

// Share is a container's use of a shared cache.
type Share struct {
	Key CacheKey
	// Tools names the cache's directories that the container gets.
	Tools []string
	// Openings has an entry for each of Tools that other users than the process's must be able
	// to write. Its UID gets the directory if that is new, and its Mode is added to the directory's.
	Openings map[string]Ownership
}

// CacheKey is what keeps shared caches apart.
type CacheKey struct {
	// UID is the process's, as the host numbers it.
	UID uint32 `json:"uid"`
	// Namespace is Kubernetes', or "" for a container that is no pod's.
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Arch      string `json:"arch"`
}

// NoNamespace stands for "" in an ID. No namespace can have that name.
const NoNamespace = "_"

// ID is the name of the cache's directory.
func (k CacheKey) ID() string {
	if k.Namespace == "" {
		k.Namespace = NoNamespace
	}
	return fmt.Sprintf("%d.%s.%s.%s", k.UID, k.Namespace, k.Name, k.Arch)
}

// A store keeps a tool's files in CachesDir/ID/ToolsDir/TOOL.
const (
	CachesDir = "caches"
	ToolsDir  = "tools"
	// TorchExtensions is the tool whose builds leave lock files behind when they are killed.
	TorchExtensions = "torch-extensions"
)
