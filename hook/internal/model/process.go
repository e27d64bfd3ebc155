package model

import (
	"fmt"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"
)

// IDMap translates a user namespace's ids to those outside it. Nil is the identity.
type IDMap []specs.LinuxIDMapping

// Outer translates an id of the namespace, and reports whether it is mapped.
func (m IDMap) Outer(id uint32) (uint32, bool) {
	for _, r := range m {
		if id >= r.ContainerID && id-r.ContainerID < r.Size {
			return id - r.ContainerID + r.HostID, true
		}
	}
	return id, m == nil
}

// Inner is the reverse of Outer.
func (m IDMap) Inner(id uint32) (uint32, bool) {
	for _, r := range m {
		if id >= r.HostID && id-r.HostID < r.Size {
			return id - r.HostID + r.ContainerID, true
		}
	}
	return id, m == nil
}

// IDs describes the user namespaces of a start. A plan numbers all users and
// groups as our own namespace does, because that is what stat(2) reports to us.
type IDs struct {
	// UIDs and GIDs lead from the container's namespace to ours.
	UIDs, GIDs IDMap
	// OwnUIDs and OwnGIDs lead from our namespace to the one outside it.
	OwnUIDs, OwnGIDs IDMap
}

// Mapped reports whether the container has another user namespace than ours.
func (ids IDs) Mapped() bool { return ids.UIDs != nil }

// Has reports whether a file's owner and group exist both for us and for the container.
func (ids IDs) Has(o Ownership) bool {
	_, theirUser := ids.UIDs.Inner(o.UID)
	_, theirGroup := ids.GIDs.Inner(o.GID)
	_, ourUser := ids.OwnUIDs.Outer(o.UID)
	_, ourGroup := ids.OwnGIDs.Outer(o.GID)
	return theirUser && theirGroup && ourUser && ourGroup
}

// Process is the container's process, as far as file access goes.
type Process struct {
	// User is the process's own, and Root the container's root. A user namespace
	// need not have a root, and then Root is User. Neither has a mode.
	User, Root Ownership
	Groups     []uint32
	// OverridesModes is set if file modes do not bind the process, and
	// SwitchesUser if it is a root that can become any other user.
	OverridesModes, SwitchesUser bool
}

// Process translates the spec's process. With an error, the ids that have no mapping are left as they are.
func (ids IDs) Process(process *specs.Process) (p Process, err error) {
	uid, uidMapped := ids.UIDs.Outer(process.User.UID)
	gid, gidMapped := ids.GIDs.Outer(process.User.GID)
	if !uidMapped || !gidMapped {
		err = fmt.Errorf("user %d:%d has no mapping in the container's user namespace", process.User.UID, process.User.GID)
	}
	p.User = Ownership{UID: uid, GID: gid}
	p.Root = p.User
	if root, ok := ids.UIDs.Outer(0); ok && ids.Has(Ownership{UID: root, GID: gid}) {
		p.Root.UID = root
	}
	if root, ok := ids.GIDs.Outer(0); ok && ids.Has(Ownership{UID: uid, GID: root}) {
		p.Root.GID = root
	}
	for _, group := range process.User.AdditionalGids {
		if outer, ok := ids.GIDs.Outer(group); ok {
			p.Groups = append(p.Groups, outer)
		}
	}
	p.OverridesModes = keeps(process, "CAP_DAC_OVERRIDE")
	p.SwitchesUser = process.User.UID == 0 && p.OverridesModes && keeps(process, "CAP_SETUID") && keeps(process, "CAP_SETGID")
	return p, err
}

// keeps reports whether the process still has a capability once the runtime has
// executed its program. Any user but root keeps only its ambient capabilities.
func keeps(process *specs.Process, name string) bool {
	caps := process.Capabilities
	if caps == nil || !slices.Contains(caps.Effective, name) || !slices.Contains(caps.Bounding, name) {
		return false
	}
	return process.User.UID == 0 || slices.Contains(caps.Ambient, name) && slices.Contains(caps.Inheritable, name) && slices.Contains(caps.Permitted, name)
}

// Ownership is a file's owner, group and permission bits.
type Ownership struct{ UID, GID, Mode uint32 }

// WithMode returns the same owner and group with other permission bits.
func (o Ownership) WithMode(mode uint32) Ownership { return Ownership{o.UID, o.GID, mode} }
