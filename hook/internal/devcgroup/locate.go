package devcgroup

import (
	"errors"
	"fmt"
	"os"
	"path"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/internal/proc"
)

const cgroupRoot = "/sys/fs/cgroup"

// cgroup is a cgroup of the hierarchy that controls devices.
type cgroup struct {
	v2   bool
	path string // as /proc/PID/cgroup gives it
	dir  string
	// scope is the path of the container's systemd scope, if it may have one.
	scope string
	// scopeDir is set if the container lies below its scope, as under crun.
	scopeDir string
}

func isFilesystem(dir string, magic int64) bool {
	var st unix.Statfs_t
	return unix.Statfs(dir, &st) == nil && int64(st.Type) == magic //nolint:unconvert // Its type varies.
}

// unified decides between v1 and v2 as the runtimes do. On a hybrid host they
// control devices through v1.
func unified() bool { return isFilesystem(cgroupRoot, unix.CGROUP2_SUPER_MAGIC) }

func procDir(pid int) string { return "/proc/" + strconv.Itoa(pid) }

// cgroupOf returns the device cgroup of a process, given by its directory in /proc, or nil if the host has none.
func cgroupOf(process string) (*cgroup, error) {
	m, err := readMembership(process)
	if err != nil {
		return nil, err
	}
	g := &cgroup{v2: unified()}
	if g.path = m.devices(g.v2); g.path == "" {
		return nil, nil
	}
	return g, g.findDir()
}

// membership is the text of /proc/PID/cgroup.
type membership string

func readMembership(process string) (membership, error) {
	data, err := os.ReadFile(process + "/cgroup")
	if err != nil {
		return "", fmt.Errorf("find device cgroup: %w", err)
	}
	return membership(data), nil
}

// path returns the cgroup under a v1 controller, or under v2 for "".
func (m membership) path(controller string) string {
	for line := range strings.Lines(string(m)) {
		_, rest, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ":")
		if controllers, path, _ := strings.Cut(rest, ":"); slices.Contains(strings.Split(controllers, ","), controller) {
			return path
		}
	}
	return ""
}

func (m membership) devices(v2 bool) string {
	if v2 {
		return m.path("")
	}
	return m.path("devices")
}

// findDir tries the usual place first, as a busy host has thousands of mounts.
func (g *cgroup) findDir() error {
	mount, fsType, magic := cgroupRoot+"/devices", "cgroup", int64(unix.CGROUP_SUPER_MAGIC)
	if g.v2 {
		mount, fsType, magic = cgroupRoot, "cgroup2", unix.CGROUP2_SUPER_MAGIC
	}
	if g.dir = mount + g.path; !model.Within(g.path, "/..") && isFilesystem(g.dir, magic) {
		return nil
	}
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter(fsType))
	if err != nil {
		return fmt.Errorf("find device cgroup %s: %w", g.path, err)
	}
	for _, m := range mounts {
		if !g.v2 && !slices.Contains(strings.Split(m.VFSOptions, ","), "devices") || !model.Within(g.path, m.Root) {
			continue
		}
		below := strings.TrimPrefix(g.path, strings.TrimSuffix(m.Root, "/"))
		if g.dir = m.Mountpoint + below; !model.Within(below, "/..") && isFilesystem(g.dir, magic) {
			return nil
		}
	}
	return fmt.Errorf("find device cgroup %s: no mounted cgroup file system holds it", g.path)
}

// ownCgroup returns the cgroup that the runtime made for the container, or nil
// if it made none.
func (c Container) ownCgroup() (*cgroup, error) {
	var container, runtime membership
	g := &cgroup{v2: unified()}
	find := func(containerProc, runtimeProc string) (err error) {
		if container, err = readMembership(containerProc); err != nil {
			return err
		}
		if runtime, err = readMembership(runtimeProc); err != nil {
			return err
		}
		if g.path = ownPath(container, runtime, g.v2, c.CgroupsPath); g.path == "" {
			return nil
		}
		return g.findDir()
	}
	var err error
	if c.Inside {
		err = asRuntime(func(init, runtime int) error { return find(procDir(init), procDir(runtime)) })
	} else {
		err = find(procDir(c.PID), "/proc/self")
	}
	if err != nil || g.path == "" {
		return nil, err
	}
	if mayUseSystemd(c.CgroupsPath) {
		g.scope = scopeOf(g.path, runtime.devices(g.v2))
	}
	if g.scope != "" && g.scope != g.path {
		g.scopeDir = path.Dir(g.dir)
	}
	return g, nil
}

// ownPath returns the container's device cgroup, or "" if it is shared with
// the runtime or with the other units of a slice.
func ownPath(container, runtime membership, v2 bool, cgroupsPath string) string {
	own := container.devices(v2)
	if strings.HasSuffix(own, ".slice") && !strings.HasSuffix(cgroupsPath, ".slice") {
		// When a slice first needs the v1 device controller, systemd can pull the
		// process out of its scope's cgroup. The rules stay there, and whatever
		// is executed in the container later joins it.
		const tracking = "name=systemd"
		if own = container.path(tracking); v2 || scopeOf(own, runtime.path(tracking)) == "" {
			return ""
		}
	}
	if own == "" || model.Within(runtime.devices(v2), own) {
		return ""
	}
	return own
}

// scopeOf returns the scope of the container's cgroup: itself under runc, and
// its parent under crun. A scope that holds the runtime is somebody else's.
func scopeOf(container, runtime string) string {
	for _, scope := range []string{container, path.Dir(container)} {
		if strings.HasSuffix(scope, ".scope") && !model.Within(runtime, scope) {
			return scope
		}
	}
	return ""
}

// asRuntime calls f, for a createContainer hook, in the cgroup namespace of the
// container's runtime. In the container's own, its cgroup is called "/" and
// the runtime's may be out of reach.
func asRuntime(f func(init, runtime int) error) error {
	init, outer, err := ancestors()
	if err != nil {
		return fmt.Errorf("find the container's runtime: %w", err)
	}
	own, err := os.Open("/proc/self/ns/cgroup")
	if errors.Is(err, os.ErrNotExist) { // before Linux 4.6
		return f(init, outer)
	}
	if err != nil {
		return err
	}
	defer own.Close()
	theirs, err := os.Open(procDir(outer) + "/ns/cgroup")
	if err != nil {
		return err
	}
	defer theirs.Close()
	enter := func(ns *os.File) func() error {
		return func() error {
			if err := unix.Setns(int(ns.Fd()), unix.CLONE_NEWCGROUP); err != nil {
				return fmt.Errorf("enter %s: %w", ns.Name(), err)
			}
			return nil
		}
	}
	return onThread(enter(theirs), func() error { return f(init, outer) }, enter(own))
}

// onThread calls f on a thread that enter has changed. If restore cannot change
// it back, the thread is discarded.
func onThread(enter, f, restore func() error) error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		err := enter()
		if err == nil {
			err = f()
			if restoreErr := restore(); restoreErr != nil {
				done <- errors.Join(err, restoreErr)
				return
			}
		}
		runtime.UnlockOSThread()
		done <- err
	}()
	return <-done
}

// ancestors returns our parent, which is in the container, and the nearest
// ancestor outside its mount namespace: the runtime, or the process of the
// engine that adopted the container.
func ancestors() (inner, outer int, err error) {
	if inner, err = parentOf("self"); err != nil {
		return 0, 0, err
	}
	inside, err := os.Readlink(procDir(inner) + "/ns/mnt")
	for ns, pid := inside, inner; err == nil; {
		if ns != inside {
			return inner, pid, nil
		}
		if pid, err = parentOf(strconv.Itoa(pid)); err == nil {
			ns, err = os.Readlink(procDir(pid) + "/ns/mnt")
		}
	}
	return 0, 0, err
}

func parentOf(pid string) (int, error) {
	stat, err := proc.ReadStat(pid)
	if err == nil && stat.Parent == 0 {
		err = fmt.Errorf("/proc/%s has no visible parent", pid)
	}
	return stat.Parent, err
}
