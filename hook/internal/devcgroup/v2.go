package devcgroup

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// allowV2 widens each filter of the cgroup that denies one of devices. Every
// filter must agree, so attaching one more would grant nothing.
func allowV2(dir string, devices []Device) error {
	group, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer group.Close()
	// A filter that is gone has just been replaced by systemd.
	for range 3 {
		if err = widenAll(group, devices); !errors.Is(err, unix.ENOENT) {
			break
		}
	}
	if err != nil {
		return fmt.Errorf("%w; %s", err, useShim)
	}
	return nil
}

func widenAll(group *os.File, devices []Device) error {
	ids, flags, err := queryFilters(group, 0)
	if err != nil {
		return err
	}
	for _, id := range ids {
		if err := widen(group, id, flags, devices); err != nil {
			return err
		}
	}
	return nil
}

func widen(group *os.File, id, flags uint32, devices []Device) error {
	old, err := readFilter(id)
	if err != nil {
		return err
	}
	defer unix.Close(old.fd)
	denied, err := old.code.denied(devices)
	if err != nil {
		// The kernel may well load what we cannot follow.
		denied = devices
	}
	if len(denied) == 0 {
		return nil
	}
	code, err := old.code.allowing(denied)
	if err != nil {
		return err
	}
	fd, err := loadFilter(code, old.name)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return replaceFilter(group, old.fd, fd, flags)
}

// deniedV2 runs the filters of the cgroup and of those above it.
func deniedV2(dir string, devices []Device) ([]Device, error) {
	group, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer group.Close()
	ids, _, err := queryFilters(group, unix.BPF_F_QUERY_EFFECTIVE)
	if err != nil {
		return nil, err
	}
	var all []Device
	for _, id := range ids {
		f, err := readFilter(id)
		if err != nil {
			return nil, err
		}
		unix.Close(f.fd)
		denied, err := f.code.denied(devices)
		if err != nil {
			return nil, err
		}
		all = append(all, denied...)
	}
	return slices.DeleteFunc(slices.Clone(devices), func(d Device) bool { return !slices.Contains(all, d) }), nil
}
