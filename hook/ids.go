package hook

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/hook/internal/hostfile"
	"github.com/gpuhook/gpuhook/hook/internal/rootfs"
)

// idMap translates a user namespace's ids to those outside it. Nil is the identity.
type idMap []specs.LinuxIDMapping

func readIDMap(file string) (idMap, error) {
	data, err := hostfile.Read(file)
	if err != nil {
		return nil, err
	}
	m := idMap{}
	for fields := range slices.Chunk(strings.Fields(string(data)), 3) {
		var n [3]uint32
		for i, field := range fields {
			value, err := strconv.ParseUint(field, 10, 32)
			if err != nil {
				return nil, fmt.Errorf("read %s: %w", file, err)
			}
			n[i] = uint32(value)
		}
		m = append(m, specs.LinuxIDMapping{ContainerID: n[0], HostID: n[1], Size: n[2]})
	}
	return m, nil
}

func (m idMap) outer(id uint32) (uint32, bool) {
	for _, r := range m {
		if id >= r.ContainerID && id-r.ContainerID < r.Size {
			return id - r.ContainerID + r.HostID, true
		}
	}
	return id, m == nil
}

// inner translates an id from /proc into the container's numbering.
func (m idMap) inner(text string) uint32 {
	n, _ := strconv.ParseUint(text, 10, 32)
	id := uint32(n)
	for _, r := range m {
		if id >= r.HostID && id-r.HostID < r.Size {
			return id - r.HostID + r.ContainerID
		}
	}
	return id
}

// outerUID returns our user id outside our user namespace, and whether we are
// anything less than the host's root. Rootless Podman runs hooks as UID 0.
func outerUID() (uid int, rootless bool) {
	uid = os.Geteuid()
	m, err := readIDMap("/proc/self/uid_map")
	if err != nil || len(m) == 1 && m[0].Size == 1<<32-1 {
		return uid, uid != 0
	}
	outer, _ := m.outer(uint32(uid))
	return int(outer), true
}

// identity is the container's user namespace, as seen from ours.
type identity struct{ uids, gids idMap }

// identityOf reads the maps from /proc, because a spec that joins an existing
// user namespace need not list them.
func identityOf(pid int) (identity, error) {
	dir := "/proc/" + strconv.Itoa(pid)
	// A kernel without user namespaces has no such link.
	theirs, _ := os.Readlink(dir + "/ns/user")
	ours, _ := os.Readlink("/proc/self/ns/user")
	if theirs == ours {
		return identity{}, nil
	}
	uids, err := readIDMap(dir + "/uid_map")
	if err != nil {
		return identity{}, err
	}
	gids, err := readIDMap(dir + "/gid_map")
	return identity{uids, gids}, err
}

func (id identity) mapped() bool { return id.uids != nil }

// maps reports whether the container's user namespace has a file's owner and group.
func (id identity) maps(uid, gid uint32) bool { return id.uids.has(uid) && id.gids.has(gid) }

func (m idMap) has(outer uint32) bool {
	return m == nil || slices.ContainsFunc(m, func(r specs.LinuxIDMapping) bool { return outer >= r.HostID && outer-r.HostID < r.Size })
}

// ownership translates a user and a group of the container's.
func (id identity) ownership(uid, gid, mode uint32) rootfs.Ownership {
	uid, _ = id.uids.outer(uid)
	gid, _ = id.gids.outer(gid)
	return rootfs.Ownership{UID: uid, GID: gid, Mode: mode}
}

// credentials returns those of the container's root and of its process.
func (id identity) credentials(process *specs.Process) (owner, user *rootfs.Credentials, err error) {
	uid, uidMapped := id.uids.outer(process.User.UID)
	gid, gidMapped := id.gids.outer(process.User.GID)
	if !uidMapped || !gidMapped {
		return nil, nil, fmt.Errorf("user %d:%d has no mapping in the container's user namespace", process.User.UID, process.User.GID)
	}
	user = &rootfs.Credentials{UID: uid, GID: gid}
	for _, group := range process.User.AdditionalGids {
		if outer, ok := id.gids.outer(group); ok {
			user.Groups = append(user.Groups, outer)
		}
	}
	// A capability held in another user namespace is worth less than ours, so it counts as none.
	if overridesModes(process) && !id.mapped() {
		user.Capabilities = 1 << unix.CAP_DAC_OVERRIDE
	}
	owner = &rootfs.Credentials{UID: uid, GID: gid, Capabilities: rootfs.AllCapabilities}
	if root, ok := id.uids.outer(0); ok {
		owner.UID = root
	}
	if root, ok := id.gids.outer(0); ok {
		owner.GID = root
	}
	return owner, user, nil
}

// overridesModes reports whether file modes do not bind the process. Any user but
// root keeps only its ambient capabilities when the runtime executes its program.
func overridesModes(process *specs.Process) bool {
	const override = "CAP_DAC_OVERRIDE"
	caps := process.Capabilities
	if caps == nil || !slices.Contains(caps.Effective, override) || !slices.Contains(caps.Bounding, override) {
		return false
	}
	return process.User.UID == 0 || slices.Contains(caps.Ambient, override) && slices.Contains(caps.Inheritable, override) && slices.Contains(caps.Permitted, override)
}

// switchesUser reports whether the process is a root that can become any user.
func switchesUser(process *specs.Process) bool {
	return process.User.UID == 0 && overridesModes(process) && !slices.ContainsFunc([]string{"CAP_SETUID", "CAP_SETGID"}, func(name string) bool {
		return !slices.Contains(process.Capabilities.Effective, name) || !slices.Contains(process.Capabilities.Bounding, name)
	})
}
