package host

import (
	"math"
	"os"
	"strconv"

	"github.com/moby/sys/user"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/gpuhook/gpuhook/hook/internal/model"
)

func readIDMap(file string) (model.IDMap, error) {
	ranges, err := user.ParseIDMapFile(file)
	m := model.IDMap{}
	for _, r := range ranges {
		m = append(m, specs.LinuxIDMapping{ContainerID: uint32(r.ID), HostID: uint32(r.ParentID), Size: uint32(r.Count)})
	}
	return m, err
}

// ownIDMap returns a map of our own user namespace, or nil if that is the host's. A kernel
// without user namespaces has no such file.
func ownIDMap(name string) model.IDMap {
	m, err := readIDMap("/proc/self/" + name)
	if err != nil || len(m) == 1 && m[0].Size == math.MaxUint32 {
		return nil
	}
	return m
}

// IDsInSpec describes the user namespace that a container will get.
func (h *Host) IDsInSpec(linux *specs.Linux) model.IDs {
	ids := model.IDs{UIDs: linux.UIDMappings, GIDs: linux.GIDMappings, OwnUIDs: h.ownUIDs}
	if h.ownUIDs != nil {
		ids.OwnGIDs = ownIDMap("gid_map")
	}
	return ids
}

// IDsOf describes the user namespace of a process, or for 0 our own. It reads the maps from
// /proc, because a spec that joins an existing user namespace need not list them.
func (h *Host) IDsOf(pid int) (ids model.IDs, err error) {
	ids = h.IDsInSpec(&specs.Linux{})
	dir := "/proc/" + strconv.Itoa(pid)
	// If there is no link to read, there is no such process, and the caller finds that out.
	theirs, _ := os.Readlink(dir + "/ns/user")
	if ours, _ := os.Readlink("/proc/self/ns/user"); theirs == ours || theirs == "" {
		return ids, nil
	}
	if ids.UIDs, err = readIDMap(dir + "/uid_map"); err == nil {
		ids.GIDs, err = readIDMap(dir + "/gid_map")
	}
	return ids, err
}
