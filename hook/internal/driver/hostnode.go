package driver

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/user"
	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/internal/advice"
)

// A wantedNode is a node whose numbers are known, so that it can be made.
type wantedNode struct {
	path, reason string
	major, minor uint32
	// module is loaded before the node is made.
	module string
	// anyone marks a node that the driver's mode and owner settings do not cover.
	anyone bool
	// capability is the file in /proc/driver/nvidia that has a MIG node's mode.
	capability string
	// optional and perRequest are as in model.MissingNode.
	optional, perRequest bool
}

// major returns the major that the kernel gave a character device.
func (s *nodeSet) major(device string) (uint32, bool) {
	if s.majors == nil {
		text, _ := os.ReadFile(s.host.onSystem("/proc/devices")) // Callers report the device that they miss.
		s.majors = parseMajors(string(text))
	}
	major, ok := s.majors[device]
	return major, ok
}

// parameter returns a number from a file of /proc/driver/nvidia.
func (s *nodeSet) parameter(file, key string, otherwise uint32) uint32 {
	text, _ := os.ReadFile(s.host.onSystem(procDriver, file)) // The default stands in.
	if n, ok := number(string(text), key); ok {
		return n
	}
	return otherwise
}

func (s *nodeSet) stat(name, reason string) (model.Node, error) {
	n := model.Node{Path: name, HostPath: path.Join(s.devRoot, name), Reason: reason}
	var st unix.Stat_t
	if err := unix.Stat(n.HostPath, &st); err != nil {
		return n, fmt.Errorf("find %s: %w", n.HostPath, err)
	}
	if st.Mode&unix.S_IFMT != unix.S_IFCHR {
		return n, fmt.Errorf("use %s: not a character device; remove it", n.HostPath)
	}
	n.Major, n.Minor = unix.Major(st.Rdev), unix.Minor(st.Rdev)
	n.Mode, n.UID, n.GID = st.Mode&0o777, st.Uid, st.Gid
	return n, nil
}

// take adds a node if the caller could open it. It asks access(2), as opening
// a GPU's node wakes the GPU, which can take seconds.
func (s *nodeSet) take(n model.Node, access uint32) error {
	if slices.ContainsFunc(s.Nodes, func(old model.Node) bool { return old.Path == n.Path }) {
		return nil
	}
	// EPERM would be the caller's device cgroup, which is not the container's.
	if err := unix.Access(n.HostPath, access); errors.Is(err, unix.EACCES) {
		return fmt.Errorf("open %s: %w: it has mode %04o, owner %d and group %s; join that group and keep it in the "+
			"container (Podman: --group-add keep-groups), or have the node's mode changed",
			n.HostPath, err, n.Mode, n.UID, s.groupName(n.GID))
	}
	s.Nodes = append(s.Nodes, n)
	return nil
}

func (s *nodeSet) groupName(gid uint32) string {
	id := strconv.FormatUint(uint64(gid), 10)
	if overflow, _ := os.ReadFile("/proc/sys/kernel/overflowgid"); strings.TrimSpace(string(overflow)) == id {
		return id + " (not mapped in this user namespace; \"ls -l\" on the host shows it)"
	}
	// Without the file, the number will do.
	if groups, _ := user.ParseGroupFileFilter(s.host.onSystem("/etc/group"), func(g user.Group) bool { return g.Gid == int(gid) }); len(groups) > 0 {
		return groups[0].Name + " (" + id + ")"
	}
	return id
}

func (s *nodeSet) addExisting(name, reason string) error {
	n, err := s.stat(name, reason)
	if err != nil {
		return err
	}
	return s.take(n, unix.R_OK|unix.W_OK)
}

// addMatches adds the usable nodes that match a pattern, and reports whether
// anything matched. device is their name in /proc/devices, if they can be stale.
func (s *nodeSet) addMatches(pattern, device, reason string) bool {
	matches, _ := fs.Glob(os.DirFS(s.devRoot), pattern[1:]) // A bad pattern matches nothing.
	for _, match := range matches {
		n, err := s.stat("/"+match, reason)
		if err == nil && device != "" {
			err = s.checkMajor(n, device)
		}
		if err == nil {
			err = s.take(n, unix.R_OK|unix.W_OK)
		}
		if err != nil {
			s.skip(n.Path, err.Error(), device != "")
		}
	}
	return len(matches) > 0
}

// checkMajor refuses a node that outlived its module. The kernel may have
// given its major to any other driver, which the container would then reach.
func (s *nodeSet) checkMajor(n model.Node, device string) error {
	major, loaded := s.major(device)
	switch {
	case !loaded:
		return fmt.Errorf("%s is stale: /proc/devices does not list %s; load its module", n.HostPath, device)
	case major != n.Major:
		return fmt.Errorf("%s is stale: it has major %d, and %s now has %d; make the node again", n.HostPath, n.Major, device, major)
	}
	return nil
}

// want is need for a node that a container can do without.
func (s *nodeSet) want(w wantedNode) {
	w.optional = true
	if err := s.need(w); err != nil {
		s.skip(w.path, err.Error(), true)
	}
}

// need adds a node, and lists it as missing if the host lacks it or has it with stale numbers.
func (s *nodeSet) need(w wantedNode) error {
	access := uint32(unix.R_OK | unix.W_OK)
	if w.capability != "" {
		access = unix.R_OK
	}
	n, err := s.stat(w.path, w.reason)
	remove := ""
	switch {
	case err == nil && n.Major == w.major && n.Minor == w.minor:
		return s.take(n, access)
	case err == nil:
		err = fmt.Errorf("use %s: it is stale, with numbers %d:%d where the driver has %d:%d", n.HostPath, n.Major, n.Minor, w.major, w.minor)
		remove = "sudo rm " + n.HostPath + " && "
	case errors.Is(err, fs.ErrNotExist):
		n.Mode, n.UID, n.GID = s.newMode(w)
	default:
		return err
	}
	n.Major, n.Minor = w.major, w.minor

	if !s.host.MayChange {
		return &advice.Error{Err: err, Command: remove + mknodCommand(n, w.module)}
	}
	if err := s.needModule(w.module); err != nil {
		return err
	}
	if _, listed := s.Missing[n.Path]; !listed {
		s.Nodes, s.Missing[n.Path] = append(s.Nodes, n), model.MissingNode{Optional: w.optional, PerRequest: w.perRequest}
	}
	return nil
}

// newMode returns the mode and owner of a missing node. It follows the module's parameters, as the driver's own tools do.
func (s *nodeSet) newMode(w wantedNode) (mode, uid, gid uint32) {
	switch {
	case w.anyone:
		return 0o666, 0, 0
	case path.Base(w.capability) == "config":
		return s.parameter(w.capability, "DeviceFileMode", 0o400) & 0o777, 0, 0
	case w.capability != "":
		return s.parameter(w.capability, "DeviceFileMode", 0o444) & 0o777, 0, 0
	}
	return s.parameter("params", "DeviceFileMode", 0o666) & 0o777,
		s.parameter("params", "DeviceFileUID", 0), s.parameter("params", "DeviceFileGID", 0)
}

func mknodCommand(n model.Node, module string) string {
	var steps []string
	if module != "" {
		steps = append(steps, "modprobe "+module)
	}
	if _, err := os.Stat(path.Dir(n.HostPath)); err != nil {
		steps = append(steps, "mkdir -p "+path.Dir(n.HostPath))
	}
	steps = append(steps, fmt.Sprintf("mknod -m %o %s c %d %d", n.Mode, n.HostPath, n.Major, n.Minor))
	if n.UID != 0 || n.GID != 0 {
		steps = append(steps, fmt.Sprintf("chown %d:%d %s", n.UID, n.GID, n.HostPath))
	}
	return "sudo " + strings.Join(steps, " && sudo ")
}

// needModule lists a module, if one is named and it is not loaded. It fails if loading it has failed.
func (s *nodeSet) needModule(module string) error {
	failed, tried := s.host.Tried[module]
	if _, absent := os.Stat(s.host.onSystem("/sys/module", strings.ReplaceAll(module, "-", "_"))); module != "" && absent != nil && !tried {
		s.Modules = append(s.Modules, s.host.module(s.root, module))
	}
	return failed
}
