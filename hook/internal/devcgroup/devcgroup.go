// Package devcgroup opens a container's device cgroup, v1 or v2, for devices
// that its spec does not name, and keeps systemd from closing it again. It changes
// only the cgroup and the systemd scope that the runtime made for that container.
package devcgroup

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/gpuhook/gpuhook/hook/internal/devrules"
	"github.com/gpuhook/gpuhook/hook/internal/model"
)

// ErrNotPersistent is wrapped by an error of [Container.Grant] that leaves the
// devices open, but only until systemd next applies the container's rules.
var ErrNotPersistent = errors.New("systemctl daemon-reload will take the GPUs from this container")

const useShim = "start the container through gpuhook-runtime, which has the runtime allow the devices"

// Device is a character device.
type Device = model.Device

// Container is a container whose runtime has set up its cgroup.
type Container struct {
	// PID is its first process, as the visible /proc numbers it.
	PID int
	// Inside means that the caller is its createContainer hook: a child of that
	// process, in its namespaces, with the host's /proc and /sys still in
	// place. PID is then unused.
	Inside bool
	// CgroupsPath and Rules are the spec's.
	CgroupsPath string
	Rules       []specs.LinuxDeviceCgroup
	// NewLinks is set if /dev/char may have gained a link since the runtime looked there.
	NewLinks bool
}

// Grant lets the container read and write devices, and leaves every other
// device as it was. runc and crun allow mknod already. Grant can be repeated.
//
// It needs the host's root, and changes only a cgroup that the runtime made for
// the container. If there is none, the runtime has denied nothing.
func (c Container) Grant(devices []Device) error {
	rules := c.Rules
	missing := slices.DeleteFunc(slices.Clone(devices), func(d Device) bool { return devrules.Allows(rules, d) })
	untold := c.untoldDevices(devices)
	if len(missing) == 0 && len(untold) == 0 {
		return nil
	}
	g, err := c.ownCgroup()
	if err != nil && len(missing) == 0 {
		return fmt.Errorf("%w: %w", ErrNotPersistent, err)
	}
	if err != nil {
		return fmt.Errorf("%w; %s", err, useShim)
	}
	if g == nil {
		return nil
	}
	// systemd goes first, because it answers by rewriting the cgroup's rules.
	systemdErr := tellSystemd(g, rules, untold)
	if len(missing) > 0 {
		if err := g.allow(missing, len(rules) > 0); err != nil {
			return fmt.Errorf("open device cgroup %s: %w", g.path, err)
		}
	}
	if systemdErr != nil {
		return fmt.Errorf("%w: %w", ErrNotPersistent, systemdErr)
	}
	return nil
}

// Leave moves a createContainer hook from the container's device cgroup to the
// runtime's, so that the programs it starts can open every device that the
// runtime can. It needs the host's root.
func Leave() error {
	return asRuntime(func(_, runtime int) error {
		g, err := cgroupOf(procDir(runtime))
		if err != nil || g == nil {
			return err
		}
		if err := write(g.dir+"/cgroup.procs", "0"); err != nil {
			return fmt.Errorf("join the runtime's cgroup: %w", err)
		}
		return nil
	})
}

// Admits reports whether the cgroup of a running process lets it read and write
// d. It needs root. It does not open d, and changes nothing for the process.
func Admits(pid int, d Device) (bool, error) {
	g, err := cgroupOf(procDir(pid))
	if err != nil || g == nil {
		return err == nil, err
	}
	denied, err := g.denied([]Device{d})
	if err != nil {
		return false, fmt.Errorf("read device cgroup %s: %w", g.path, err)
	}
	return len(denied) == 0, nil
}

// allow opens the cgroup and checks the result. hasRules says that the runtime
// may have denied single devices.
func (g *cgroup) allow(devices []Device, hasRules bool) error {
	allow := allowV1
	if g.v2 {
		allow = allowV2
	}
	// A cgroup gets no more than its parent has.
	for _, dir := range []string{g.scopeDir, g.dir} {
		if dir == "" {
			continue
		}
		if err := allow(dir, devices); err != nil {
			return err
		}
	}
	if !g.v2 && !hasRules {
		return nil
	}
	// A filter further up may be unreadable and still allow the devices.
	if denied, err := g.denied(devices); err == nil && len(denied) > 0 {
		return fmt.Errorf("device %s stays denied by a parent cgroup, or by a rule of the spec that denies "+
			"a whole range; allow it there", denied[0])
	}
	return nil
}

// denied returns those of devices that the cgroup or one above it denies.
func (g *cgroup) denied(devices []Device) ([]Device, error) {
	if g.v2 {
		return deniedV2(g.dir, devices)
	}
	return deniedV1(g.dir, devices)
}

// write makes one write to a control file.
func write(path, text string) error {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(text)
	return errors.Join(err, f.Close())
}
