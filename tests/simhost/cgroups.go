package simhost

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Cgroups is the layout of a host's /sys/fs/cgroup.
type Cgroups int

const (
	// V2 is the unified hierarchy. It offers no controller, so a CPU, memory or
	// PID limit fails; device rules need none.
	V2 Cgroups = iota
	// V1 is the hybrid layout. It needs a machine that booted with it.
	V1
)

func (c Cgroups) String() string {
	if c == V1 {
		return "v1"
	}
	return "v2"
}

const cgroupRoot = "/sys/fs/cgroup"

// cgroups are a host's cgroups, nested under those of the calling process.
type cgroups struct {
	v1      []hierarchy // empty on a v2 host
	unified string
	// leaf is what the host sees as its root. It lies below unified, which enables no
	// controller for it, so it may have both processes and children on any machine.
	leaf *os.File
}

type hierarchy struct {
	controllers string // "cpu,cpuacct" or "name=systemd"
	dir         string
}

func (h hierarchy) name() string { return strings.TrimPrefix(h.controllers, "name=") }

// plan chooses the folders, so that the janitor can know them before they exist.
func (c *cgroups) plan(mode Cgroups) error {
	own, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return err
	}
	_, err = os.Stat(cgroupRoot + "/cgroup.controllers")
	pureV2 := err == nil
	if pureV2 && mode == V1 {
		return fmt.Errorf("%w: cgroup v1 needs a machine booted with systemd.unified_cgroup_hierarchy=0", ErrUnavailable)
	}
	name := "gpuhook-test-" + rand.Text()[:10]
	for line := range strings.Lines(string(own)) {
		field := strings.SplitN(strings.TrimSpace(line), ":", 3)
		h := hierarchy{controllers: field[1]}
		h.dir = filepath.Join(cgroupRoot, cmp.Or(h.name(), "unified"), field[2], name)
		switch {
		case h.controllers == "" && pureV2:
			c.unified = filepath.Join(cgroupRoot, field[2], name)
		case h.controllers == "":
			c.unified = h.dir
		case mode == V1:
			c.v1 = append(c.v1, h)
		}
	}
	if c.unified == "" {
		return fmt.Errorf("%w: no cgroup2 filesystem is mounted", ErrUnavailable)
	}
	return nil
}

func (c *cgroups) dirs() []string {
	dirs := []string{c.unified}
	for _, h := range c.v1 {
		dirs = append(dirs, h.dir)
	}
	return dirs
}

func (c *cgroups) create() (err error) {
	leaf := c.unified + "/host"
	for _, dir := range append(c.dirs(), leaf) {
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
		// A new v1 cpuset is empty and takes no process.
		for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
			if value, err := os.ReadFile(filepath.Join(dir, "..", file)); err == nil && !strings.HasPrefix(dir, c.unified) {
				if err := os.WriteFile(filepath.Join(dir, file), value, 0); err != nil {
					return err
				}
			}
		}
	}
	c.leaf, err = os.Open(leaf)
	return err
}

// childAttr starts a process in the host's cgroups, from a thread that has called
// joinV1. The process gets a cgroup namespace like PID 1's, not PID 1's own: where
// cgroup2 is mounted with nsdelegate, a thread inside that could not place it.
func (c *cgroups) childAttr() syscall.SysProcAttr {
	return syscall.SysProcAttr{Setsid: true, Cloneflags: unix.CLONE_NEWCGROUP, UseCgroupFD: true, CgroupFD: int(c.leaf.Fd())}
}

// joinV1 moves the calling thread, and with it the children that it starts.
func (c *cgroups) joinV1() error {
	for _, h := range c.v1 {
		if err := os.WriteFile(h.dir+"/tasks", []byte("0"), 0); err != nil {
			return err
		}
	}
	return nil
}

// mount fills the host's /sys/fs/cgroup.
func (c *cgroups) mount() error {
	if len(c.v1) == 0 {
		return mount("cgroup2", cgroupRoot, "cgroup2", 0, "")
	}
	if err := mount("tmpfs", cgroupRoot, "tmpfs", 0, "mode=755"); err != nil {
		return err
	}
	err := mount("cgroup2", cgroupRoot+"/unified", "cgroup2", 0, "")
	for _, h := range c.v1 {
		options := h.controllers
		if h.name() != options {
			options = "none," + options
		}
		err = errors.Join(err, mount("cgroup", filepath.Join(cgroupRoot, h.name()), "cgroup", 0, options))
	}
	return err
}

// removeCgroups removes the trees at dirs, waiting for their processes to die.
func removeCgroups(dirs []string) error {
	deadline := time.Now().Add(time.Minute)
	for {
		var tree []string
		for _, top := range dirs {
			// What a failed walk misses makes its parent's removal fail.
			_ = filepath.WalkDir(top, func(path string, d fs.DirEntry, err error) error {
				if err == nil && d.IsDir() {
					tree = append(tree, path)
				}
				return nil
			})
		}
		var errs []error
		for _, dir := range slices.Backward(tree) {
			if err := unix.Rmdir(dir); err != nil && !errors.Is(err, unix.ENOENT) {
				errs = append(errs, fmt.Errorf("remove cgroup %s: %w", dir, err))
				// On v1 a paused container cannot die. Other cgroups have no such file.
				_ = os.WriteFile(dir+"/freezer.state", []byte("THAWED"), 0)
			}
		}
		if len(errs) == 0 || time.Now().After(deadline) {
			return errors.Join(errs...)
		}
		time.Sleep(5 * time.Millisecond)
	}
}
