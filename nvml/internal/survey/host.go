package survey

import (
	"errors"
	"fmt"
	"os"
	"os/user"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/nvml/internal/procfs"
)

// Host is where the driver shows itself outside NVML.
type Host struct {
	Proc procfs.Root
	// Root is the directory that holds dev.
	Root string
}

// Live returns the host that we run on.
func Live() Host { return Host{Proc: "/proc"} }

// access asks the node's mode and the device cgroup, without waking the GPU as an open would.
func (h Host) access(node string) error { return unix.Access(h.Root+node, unix.R_OK|unix.W_OK) }

func (h Host) exists(node string) bool { return !errors.Is(h.access(node), unix.ENOENT) }

func (h Host) confined(node string) bool { return errors.Is(h.access(node), unix.EPERM) }

// Obstacle says what keeps us from opening the node and what to do, or is empty.
func (h Host) Obstacle(node string) string {
	switch err := h.access(node); {
	case errors.Is(err, unix.EPERM):
		return fmt.Sprintf("no permission to open %s: the device cgroup denies it: allow it for this service or container", node)
	case errors.Is(err, unix.EACCES):
		return fmt.Sprintf("no permission for user %d: %s: add the user to that group, or load nvidia with NVreg_DeviceFileMode=0666",
			os.Getuid(), h.Describe(node))
	}
	return ""
}

// Describe gives a node's mode, owner and group.
func (h Host) Describe(node string) string {
	var st unix.Stat_t
	if unix.Stat(h.Root+node, &st) != nil {
		return node + " is missing"
	}
	group := strconv.Itoa(int(st.Gid))
	if g, err := user.LookupGroupId(group); err == nil {
		group = g.Name + " (" + group + ")"
	}
	return fmt.Sprintf("%s has mode %04o, owner %d and group %s", node, st.Mode&0o7777, st.Uid, group)
}
