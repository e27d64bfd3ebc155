package devcgroup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/gpuhook/gpuhook/hook/internal/devrules"
)

// systemd rewrites a scope's device rules from its DeviceAllow property on each
// reload. It answers in milliseconds, but not during a reload, and on a busy
// host that can take seconds.
const systemdDeadline = 5 * time.Second

// deviceAllow is one entry of the DeviceAllow property.
type deviceAllow struct {
	Path, Access string
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// mayUseSystemd reports whether the runtime can have used the systemd driver,
// which takes "slice:prefix:name" or nothing as the cgroup's path.
func mayUseSystemd(cgroupsPath string) bool {
	return (cgroupsPath == "" || strings.Contains(cgroupsPath, ":")) && exists("/run/systemd/system")
}

func charLink(d Device) string { return "/dev/char/" + d.String() }

// untoldDevices returns those of devices that systemd may not know of. Old runc
// skips a rule for one device that has no entry in /dev/char or /sys/dev/char,
// and NVIDIA's driver makes none.
func (c Container) untoldDevices(devices []Device) []Device {
	if !mayUseSystemd(c.CgroupsPath) {
		return nil
	}
	ranges := slices.DeleteFunc(slices.Clone(c.Rules), func(r specs.LinuxDeviceCgroup) bool { return r.Allow && devrules.Single(r) })
	return slices.DeleteFunc(slices.Clone(devices), func(d Device) bool {
		return devrules.Allows(ranges, d) || !c.NewLinks && devrules.Allows(c.Rules, d) && (exists(charLink(d)) || exists("/sys"+charLink(d)))
	})
}

// tellSystemd adds devices to the DeviceAllow property of the container's scope.
func tellSystemd(g *cgroup, rules []specs.LinuxDeviceCgroup, devices []Device) error {
	if g.scope == "" || len(devices) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), systemdDeadline)
	defer cancel()
	err := allowInScope(ctx, g, rules, devices)
	if err != nil && ctx.Err() != nil {
		err = fmt.Errorf("no answer in %s", systemdDeadline)
	}
	if err != nil {
		return fmt.Errorf("add devices to systemd unit %s: %w", path.Base(g.scope), err)
	}
	return nil
}

func allowInScope(ctx context.Context, g *cgroup, rules []specs.LinuxDeviceCgroup, devices []Device) error {
	conn, err := connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	unit := path.Base(g.scope)
	s, err := readScope(ctx, conn, unit)
	if err != nil || s.controlGroup != g.scope {
		return err
	}
	if slices.ContainsFunc(s.programs, func(p bpfProgram) bool { return p.Type == "device" }) {
		// crun 1.23 and later hand systemd the spec's rules as a finished filter.
		if slices.ContainsFunc(devices, func(d Device) bool { return !devrules.Allows(rules, d) }) {
			return errors.New("it has a fixed device filter; " + useShim)
		}
		return nil
	}
	// A first entry would turn a scope that allows everything into one that
	// allows only that entry.
	if s.policy != "strict" || len(s.allow) == 0 {
		return nil
	}
	var add []deviceAllow
	for _, d := range devices {
		entry := deviceAllow{charLink(d), "rw"}
		if s.has(entry) {
			continue
		}
		if !s.readsNumbers() && !exists(entry.Path) {
			return fmt.Errorf("systemd %s needs the link %s; create it, pointing to the device node", s.version, entry.Path)
		}
		add = append(add, entry)
	}
	if len(add) == 0 {
		return nil
	}
	// The call applies the whole list at once, so it would take away whatever
	// else the runtime allowed without telling systemd.
	for _, entry := range runtimeEntries(g, rules) {
		if !s.has(entry) {
			add = append(add, entry)
		}
	}
	const untilReboot = true
	return conn.SetUnitPropertiesContext(ctx, unit, untilReboot, systemd.Property{Name: "DeviceAllow", Value: dbus.MakeVariant(add)})
}

// runtimeEntries returns what the runtime has allowed and may have kept from
// systemd: the spec's rules, and the one default device that belongs to a module.
func runtimeEntries(g *cgroup, rules []specs.LinuxDeviceCgroup) []deviceAllow {
	entries := specEntries(rules)
	tun := Device{Major: 10, Minor: 200}
	if denied, err := g.denied([]Device{tun}); err == nil && len(denied) == 0 {
		entries = append(entries, deviceAllow{charLink(tun), "rw"})
	}
	return entries
}

// specEntries translates the rules that allow something in the end, as far as
// systemd can express them.
func specEntries(rules []specs.LinuxDeviceCgroup) []deviceAllow {
	var entries []deviceAllow
	for _, r := range rules {
		if !r.Allow || devrules.AnyType(r) || devrules.AnyNumber(r.Major) {
			continue
		}
		kind, access := "char", ""
		if r.Type == "b" {
			kind = "block"
		}
		for _, letter := range []string{"r", "w", "m"} {
			part := r
			if part.Access = letter; strings.Contains(r.Access, letter) && devrules.Admits(rules, part) {
				access += letter
			}
		}
		switch {
		case access == "":
		case devrules.Single(r):
			entries = append(entries, deviceAllow{fmt.Sprintf("/dev/%s/%d:%d", kind, *r.Major, *r.Minor), access})
		default:
			entries = append(entries, deviceAllow{fmt.Sprintf("%s-%d", kind, *r.Major), access})
		}
	}
	return entries
}

// connect tries the system bus, and then systemd's own socket. It names both,
// because go-systemd would take an address from the environment, which can be the image's.
func connect(ctx context.Context) (conn *systemd.Conn, err error) {
	const bus, private = "/run/dbus/system_bus_socket", "/run/systemd/private"
	dial := func(socket string) (*dbus.Conn, error) {
		// The connection is closed when the context ends.
		c, err := dbus.Dial("unix:path="+socket, dbus.WithContext(ctx))
		if err == nil {
			err = c.Auth([]dbus.Auth{dbus.AuthExternal("0")})
		}
		if err == nil && socket == bus {
			err = c.Hello()
		}
		return c, err
	}
	for _, socket := range []string{bus, private} {
		// go-systemd takes two connections, and calls on the second at once. systemd's own socket
		// can miss a call that closely follows the handshake, so that one is dialled first.
		var next, spare *dbus.Conn
		if spare, err = dial(socket); err == nil {
			next, err = dial(socket)
		}
		if err == nil {
			return systemd.NewConnection(func() (*dbus.Conn, error) {
				next, spare = spare, next
				return spare, nil
			})
		}
	}
	return nil, fmt.Errorf("connect to %s: %w", private, err)
}

type bpfProgram struct {
	Type, Path string
}

// scope holds the properties that decide what to tell systemd.
type scope struct {
	version, controlGroup, policy string
	allow                         []deviceAllow
	programs                      []bpfProgram
}

// readScope asks for each property alone, because GetAll would make systemd gather some hundred.
func readScope(ctx context.Context, conn *systemd.Conn, unit string) (s scope, err error) {
	get := func(name string, into any) error {
		property, err := conn.GetUnitTypePropertyContext(ctx, unit, "Scope", name)
		if err != nil {
			return err
		}
		return property.Value.Store(into)
	}
	s.version, err = conn.GetManagerProperty("Version")
	_ = get("BPFProgram", &s.programs) // It is missing before systemd 249.
	return s, cmp.Or(err, get("ControlGroup", &s.controlGroup), get("DevicePolicy", &s.policy), get("DeviceAllow", &s.allow))
}

func (s scope) has(want deviceAllow) bool {
	return slices.ContainsFunc(s.allow, func(have deviceAllow) bool {
		return have.Path == want.Path && strings.Trim(want.Access, have.Access) == ""
	})
}

// readsNumbers reports whether systemd takes a device's numbers from the name of
// its /dev/char link, as it does from version 240, so that none need exist.
func (s scope) readsNumbers() bool {
	numbers := strings.FieldsFunc(s.version, func(r rune) bool { return r < '0' || r > '9' })
	if len(numbers) == 0 {
		return true
	}
	version, _ := strconv.Atoi(numbers[0])
	return version >= 240
}
