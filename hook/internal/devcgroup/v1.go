package devcgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/hook/internal/devrules"
)

// allowV1 adds one rule for each device. In a cgroup that allows by default,
// the kernel only removes a denial of that very device.
func allowV1(dir string, devices []Device) error {
	f, err := os.OpenFile(dir+"/devices.allow", os.O_WRONLY, 0)
	if err != nil {
		return fmt.Errorf("%w; %s", err, useShim)
	}
	defer f.Close()
	for _, d := range devices {
		_, err := f.WriteString("c " + d.String() + " rw")
		if errors.Is(err, unix.EPERM) {
			return fmt.Errorf("allow device %s: %w: a parent cgroup denies it, or the hook lacks CAP_SYS_ADMIN", d, unix.EPERM)
		}
		if err != nil {
			return fmt.Errorf("allow device %s: %w; %s", d, err, useShim)
		}
	}
	return nil
}

func deniedV1(dir string, devices []Device) ([]Device, error) {
	list, err := os.ReadFile(dir + "/devices.list")
	if err != nil {
		return nil, err
	}
	if strings.HasPrefix(string(list), "a") {
		// The list of a cgroup that allows by default hides the denials.
		return probeV1(dir, devices)
	}
	rules := parseList(string(list))
	return slices.DeleteFunc(slices.Clone(devices), func(d Device) bool { return devrules.Allows(rules, d) }), nil
}

// parseList reads the lines of devices.list, such as "c 136:* rwm".
func parseList(text string) []specs.LinuxDeviceCgroup {
	number := func(s string) *int64 {
		if n, err := strconv.ParseInt(s, 10, 64); err == nil {
			return &n
		}
		return nil
	}
	var rules []specs.LinuxDeviceCgroup
	for line := range strings.Lines(text) {
		if f := strings.Fields(line); len(f) == 3 {
			major, minor, _ := strings.Cut(f[1], ":")
			rules = append(rules, specs.LinuxDeviceCgroup{
				Allow: true, Type: f[0], Major: number(major), Minor: number(minor), Access: f[2],
			})
		}
	}
	return rules
}

// probeV1 asks the kernel, from a thread that visits the cgroup at dir.
func probeV1(dir string, devices []Device) (denied []Device, err error) {
	home, err := cgroupOf("/proc/self")
	if err != nil {
		return nil, err
	}
	if home == nil {
		return nil, errors.New("this process has no device cgroup")
	}
	join := func(dir string) func() error {
		return func() error { return write(dir+"/tasks", "0") }
	}
	err = onThread(join(dir), func() error {
		for _, d := range devices {
			node := findNode(d)
			if node == "" {
				return fmt.Errorf("test device %s: /dev has no such node", d)
			}
			if !cgroupAdmitsNode(node) {
				denied = append(denied, d)
			}
		}
		return nil
	}, join(home.dir))
	return denied, err
}

// findNode returns a node of d in /dev or one directory below, or "".
func findNode(d Device) (node string) {
	_ = filepath.WalkDir("/dev", func(path string, entry fs.DirEntry, err error) error {
		var st unix.Stat_t
		switch {
		case err != nil: // An unreadable directory only narrows the search.
		case entry.IsDir() && strings.Count(path, "/") > 2:
			return fs.SkipDir
		case entry.Type()&fs.ModeCharDevice != 0 && unix.Stat(path, &st) == nil && st.Rdev == unix.Mkdev(d.Major, d.Minor):
			node = path
			return fs.SkipAll
		}
		return nil
	})
	return node
}

// cgroupAdmitsNode asks the calling thread's device cgroup without opening the
// node. A refusal by the node's mode is EACCES, and is not the cgroup's.
func cgroupAdmitsNode(node string) bool {
	return !errors.Is(unix.Access(node, unix.R_OK|unix.W_OK), unix.EPERM)
}
