package host

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/spec"
)

// LiveBundle describes a process as it is now: an entry point may have changed
// the variables and the user that the spec has. started may be nil.
func (h *Host) LiveBundle(pid int, started *spec.Bundle) (*spec.Bundle, model.IDs, error) {
	dir := "/proc/" + strconv.Itoa(pid)
	environ, err1 := os.ReadFile(dir + "/environ")
	status, err2 := os.ReadFile(dir + "/status")
	cwd, err3 := os.Readlink(dir + "/cwd")
	ids, err4 := h.IDsOf(pid)
	mounts, err5 := tmpfsMounts(dir)
	if err := errors.Join(err1, err2, err3, err4, err5); err != nil {
		if errno, ok := errors.AsType[unix.Errno](err); ok {
			err = errno
		}
		return nil, ids, fmt.Errorf("read process %d: %w", pid, err)
	}

	process := parseStatus(string(status), ids)
	process.Cwd = cwd
	process.Env = strings.FieldsFunc(string(environ), func(c rune) bool { return c == 0 })
	// A program that sets its title writes over the variables that /proc shows.
	if started != nil && !slices.ContainsFunc(process.Env, func(v string) bool { return strings.HasPrefix(v, "PATH=") }) {
		process.Env = started.Config.Process.Env
	}
	live, err := spec.NewBundle(&specs.Spec{Process: process, Mounts: mounts})
	return live, ids, err
}

// tmpfsMounts returns each tmpfs, with the size that it has among its options.
func tmpfsMounts(proc string) ([]specs.Mount, error) {
	f, err := os.Open(proc + "/mountinfo")
	if err != nil {
		return nil, err
	}
	defer f.Close()
	found, err := mountinfo.GetMountsFromReader(f, mountinfo.FSTypeFilter("tmpfs"))
	var mounts []specs.Mount
	for _, m := range found {
		mounts = append(mounts, specs.Mount{Type: "tmpfs", Destination: m.Mountpoint, Options: strings.Split(m.VFSOptions, ",")})
	}
	return mounts, err
}

// parseStatus reads a process's user, and those of its capabilities that the planner asks about.
func parseStatus(status string, ids model.IDs) *specs.Process {
	process := &specs.Process{Capabilities: &specs.LinuxCapabilities{}}
	for line := range strings.Lines(status) {
		key, rest, _ := strings.Cut(line, ":")
		values := strings.Fields(rest)
		if len(values) == 0 {
			continue
		}
		// Of the four ids, the last is the one that counts for files.
		switch last := values[len(values)-1]; key {
		case "Uid":
			process.User.UID = innerID(ids.UIDs, last)
		case "Gid":
			process.User.GID = innerID(ids.GIDs, last)
		case "Groups":
			for _, group := range values {
				process.User.AdditionalGids = append(process.User.AdditionalGids, innerID(ids.GIDs, group))
			}
		case "CapEff":
			process.Capabilities.Effective = capabilityNames(last)
		case "CapBnd":
			process.Capabilities.Bounding = capabilityNames(last)
		}
	}
	return process
}

// innerID translates an id from /proc into the container's numbering.
func innerID(m model.IDMap, text string) uint32 {
	outer, _ := strconv.ParseUint(text, 10, 32)
	id, _ := m.Inner(uint32(outer))
	return id
}

func capabilityNames(hex string) (names []string) {
	set, _ := strconv.ParseUint(hex, 16, 64)
	if set>>unix.CAP_DAC_OVERRIDE&1 == 1 {
		names = append(names, "CAP_DAC_OVERRIDE")
	}
	if set>>unix.CAP_SYS_ADMIN&1 == 1 {
		names = append(names, "CAP_SYS_ADMIN")
	}
	return names
}
