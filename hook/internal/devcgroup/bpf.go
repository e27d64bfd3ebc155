package devcgroup

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// This file holds the few bpf(2) commands that a device filter needs. An eBPF
// library would add to the start of every container, GPU or not.

// filter is a loaded program of type BPF_PROG_TYPE_CGROUP_DEVICE.
type filter struct {
	fd   int
	name [unix.BPF_OBJ_NAME_LEN]byte
	code program
}

// bpf makes one call. attr mirrors the start of a member of union bpf_attr.
func bpf[T any](command uintptr, attr *T) (int, error) {
	for {
		fd, _, errno := unix.Syscall(unix.SYS_BPF, command, uintptr(unsafe.Pointer(attr)), unsafe.Sizeof(*attr))
		switch {
		case errno == 0:
			return int(fd), nil
		// The verifier gives up when a signal arrives, and Go preempts by signal.
		case errno != unix.EINTR && errno != unix.EAGAIN:
			return -1, errno
		}
	}
}

// address returns p as the kernel takes it, valid until pins is released.
func address[T any](pins *runtime.Pinner, p *T) uint64 {
	pins.Pin(p)
	return uint64(uintptr(unsafe.Pointer(p)))
}

// queryFilters returns the filters of a cgroup and how they are attached.
func queryFilters(group *os.File, queryFlags uint32) (ids []uint32, attachFlags uint32, err error) {
	var pins runtime.Pinner
	defer pins.Unpin()
	// The kernel allows 64 for each cgroup.
	ids = make([]uint32, 256)
	attr := struct {
		target, attachType, queryFlags, attachFlags uint32
		ids                                         uint64
		count                                       uint32
		// Since Linux 6.6 the answer includes a revision, whatever the size.
		_ [9]uint32
	}{
		target: uint32(group.Fd()), attachType: unix.BPF_CGROUP_DEVICE, queryFlags: queryFlags,
		ids: address(&pins, &ids[0]), count: uint32(len(ids)),
	}
	_, err = bpf(unix.BPF_PROG_QUERY, &attr)
	if errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EINVAL) {
		return nil, 0, nil // This kernel has no device filters.
	}
	if err != nil {
		return nil, 0, fmt.Errorf("list device filters: %w", err)
	}
	return ids[:attr.count], attr.attachFlags, nil
}

// readFilter opens a filter and reads its code back. The caller closes its fd.
func readFilter(id uint32) (filter, error) {
	fd, err := bpf(unix.BPF_PROG_GET_FD_BY_ID, &struct{ id uint32 }{id})
	if err != nil {
		return filter{}, fmt.Errorf("open device filter %d: %w", id, err)
	}
	f := filter{fd: fd}
	if err := f.read(); err != nil {
		unix.Close(fd)
		return filter{}, fmt.Errorf("read device filter %d: %w", id, err)
	}
	return f, nil
}

// programInfo is the start of struct bpf_prog_info.
type programInfo struct {
	_        [20]byte
	codeSize uint32
	_        uint64
	code     uint64
	_        [24]byte
	name     [unix.BPF_OBJ_NAME_LEN]byte
}

func (f *filter) read() error {
	var pins runtime.Pinner
	defer pins.Unpin()
	info := new(programInfo)
	attr := struct {
		fd, size uint32
		info     uint64
	}{uint32(f.fd), uint32(unsafe.Sizeof(*info)), address(&pins, info)}
	if _, err := bpf(unix.BPF_OBJ_GET_INFO_BY_FD, &attr); err != nil {
		return err
	}
	f.name, f.code = info.name, make(program, uintptr(info.codeSize)/unsafe.Sizeof(instruction{}))
	if len(f.code) > 0 {
		*info = programInfo{codeSize: info.codeSize, code: address(&pins, &f.code[0])}
		if _, err := bpf(unix.BPF_OBJ_GET_INFO_BY_FD, &attr); err != nil {
			return err
		}
	}
	if info.code == 0 {
		return errors.New("the kernel hides its code, as it does when net.core.bpf_jit_harden and kernel.kptr_restrict are 2")
	}
	return nil
}

func loadFilter(code program, name [unix.BPF_OBJ_NAME_LEN]byte) (int, error) {
	var pins runtime.Pinner
	defer pins.Unpin()
	license := []byte("Apache-2.0\x00")
	attr := struct {
		programType, count uint32
		code, license      uint64
		_                  [24]byte
		name               [unix.BPF_OBJ_NAME_LEN]byte
	}{
		programType: unix.BPF_PROG_TYPE_CGROUP_DEVICE, count: uint32(len(code)),
		code: address(&pins, &code[0]), license: address(&pins, &license[0]), name: name,
	}
	fd, err := bpf(unix.BPF_PROG_LOAD, &attr)
	// Before Linux 5.11 programs count as locked memory, summed over all of root's.
	unlimited := unix.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY}
	if errors.Is(err, unix.EPERM) && unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unlimited) == nil {
		fd, err = bpf(unix.BPF_PROG_LOAD, &attr)
	}
	if err != nil {
		return -1, fmt.Errorf("load device filter: %w", err)
	}
	return fd, nil
}

// replaceFilter swaps one filter of a cgroup for another, so that no moment
// allows more than the new one does.
func replaceFilter(group *os.File, oldFD, newFD int, flags uint32) error {
	type attachment struct{ target, program, attachType, flags uint32 }
	attach := attachment{uint32(group.Fd()), uint32(newFD), unix.BPF_CGROUP_DEVICE, flags}
	detach := attachment{uint32(group.Fd()), uint32(oldFD), unix.BPF_CGROUP_DEVICE, 0}
	replace := struct {
		attachment
		old uint32
	}{attach, uint32(oldFD)}
	replace.flags |= unix.BPF_F_REPLACE

	var err error
	if flags&unix.BPF_F_ALLOW_MULTI == 0 {
		// Such a cgroup holds one filter, so attaching replaces it.
		_, err = bpf(unix.BPF_PROG_ATTACH, &attach)
	} else if _, err = bpf(unix.BPF_PROG_ATTACH, &replace); errors.Is(err, unix.EINVAL) {
		// Before Linux 5.6 it takes two steps.
		if _, err = bpf(unix.BPF_PROG_ATTACH, &attach); err == nil {
			_, err = bpf(unix.BPF_PROG_DETACH, &detach)
		}
	}
	if err != nil {
		return fmt.Errorf("replace device filter: %w", err)
	}
	return nil
}
