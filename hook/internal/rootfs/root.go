// Package rootfs is the only way to a container's files. The image is
// untrusted and may change while we work, so a path is resolved once, inside
// the root, and everything after that acts on the descriptor.
//
// Staying inside the root is not enough, because the root already holds every
// volume and a writable /proc. So each descriptor's mount decides what may be
// done through it: see model.Place.
//
// A Root changes the credentials of the calling thread. Use it from one
// goroutine that is locked to its thread.
package rootfs

import (
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/hook/internal/model"
)

// ErrForeign means that a path leads to a mount where we may not do what was asked.
var ErrForeign = errors.New("it leads into a volume, a kernel file system or another of gpuhook's folders")

// Root is a handle on a container's root directory. It is the model.Image of a container
// whose mounts are in place.
type Root struct {
	top     handle
	options Options
	places  map[uint64]model.Place // by mount id
	// hostDevices holds the file systems that the spec binds from the host.
	hostDevices      map[uint64]bool
	masked, readOnly fileSet
	// seen holds Stat's answers. Whatever makes a change, or hands out a Dir, sets it to nil.
	seen  map[string]model.FileInfo
	links map[string]string

	steps int
	// isUser is set while the thread has the process's credentials.
	isUser                               bool
	onReadOnlyMount, noOpenat2, lockLost bool
}

// Options describes the container whose root is opened.
type Options struct {
	Mounts []specs.Mount
	// MaskedPaths and ReadOnlyPaths limit what the process can do in a volume, and so what we do.
	MaskedPaths, ReadOnlyPaths []string
	// Label is the SELinux label for the file systems that we make.
	Label string
	// Owner is the container's root, who owns what we create, and User its
	// process. If they are nil, the caller's credentials serve for both.
	Owner, User *Credentials
	// SwitchesUser is set if the process can become any other user.
	SwitchesUser bool
}

// Open opens a root that already holds the spec's mounts. To mount in it, the
// calling thread must be in the container's mount namespace.
func Open(dir string, options Options) (*Root, error) {
	top, err := openOnHost(dir, unix.O_DIRECTORY)
	if err != nil {
		return nil, fmt.Errorf("open rootfs %s: %w", dir, err)
	}
	r := &Root{
		top: top, options: options, places: map[uint64]model.Place{top.mount: model.Layer},
		seen: make(map[string]model.FileInfo, 64), links: map[string]string{}, onReadOnlyMount: top.statfs().Flags&unix.ST_RDONLY != 0,
	}
	if err := r.options.Owner.assume(); err != nil {
		r.Close()
		return nil, err
	}
	if dev, err := r.openRuntimeMount("/dev", "tmpfs"); err == nil {
		r.places[dev.mount] = model.Dev
		dev.close()
	}
	return r, nil
}

// ReadOnly reports whether the root is on a read-only mount.
func (r *Root) ReadOnly() bool { return r.onReadOnlyMount }

// Close releases the handle.
func (r *Root) Close() { r.top.close() }

// Is reports whether the root is the directory that st describes.
func (r *Root) Is(st *unix.Stat_t) bool { return r.top.device == st.Dev && r.top.inode == st.Ino }

func (r *Root) placeOf(h handle) model.Place {
	if place, known := r.places[h.mount]; known {
		return place
	}
	place := model.Volume
	switch uint32(h.statfs().Type) {
	case unix.PROC_SUPER_MAGIC, unix.SYSFS_MAGIC, unix.CGROUP_SUPER_MAGIC, unix.CGROUP2_SUPER_MAGIC,
		unix.DEBUGFS_MAGIC, unix.TRACEFS_MAGIC, unix.SECURITYFS_MAGIC, unix.SELINUX_MAGIC, unix.BPF_FS_MAGIC,
		unix.EFIVARFS_MAGIC, unix.PSTOREFS_MAGIC, unix.BINFMTFS_MAGIC, unix.DEVPTS_SUPER_MAGIC, configfsMagic, mqueueMagic:
		place = model.Kernel
	case unix.TMPFS_MAGIC:
		r.places[h.mount] = model.Volume // For the walks that finding out takes.
		place = r.placeOfTmpfs(h)
	}
	r.places[h.mount] = place
	return place
}

const (
	configfsMagic = 0x62656570
	mqueueMagic   = 0x19800202
)

func (r *Root) placeOfTmpfs(h handle) model.Place {
	if r.fromHost(h.device) {
		return model.Volume
	}
	for _, m := range r.options.Mounts {
		if m.Type != "tmpfs" && m.Type != "cgroup" {
			continue
		}
		top, err := r.resolve(m.Destination)
		if err != nil {
			continue
		}
		top.close()
		switch {
		case top.mount != h.mount:
		case m.Type == "cgroup": // On cgroup v1 a tmpfs holds the hierarchies.
			return model.Kernel
		default:
			return model.Scratch
		}
	}
	return model.Volume
}

// fromHost reports whether a device is that of a file system that a volume comes from. By
// a link at a volume's destination, an image can have the runtime mount that
// volume anywhere, even over /dev.
func (r *Root) fromHost(device uint64) bool {
	if r.hostDevices == nil {
		r.hostDevices = map[uint64]bool{}
		for _, m := range r.options.Mounts {
			if m.Type != "bind" && !slices.Contains(m.Options, "bind") && !slices.Contains(m.Options, "rbind") {
				continue
			}
			if device, ok := hostDevice(m.Source); ok {
				r.hostDevices[device] = true
			}
		}
	}
	return r.hostDevices[device]
}

// openRuntimeMount opens /dev or /proc if it is the new file system that the
// spec describes, and not something of the host's.
func (r *Root) openRuntimeMount(top, fsType string) (handle, error) {
	declared := false
	for _, m := range r.options.Mounts {
		if path.Join("/", m.Destination) == top {
			declared = m.Type == fsType
		}
	}
	if !declared {
		return handle{}, ErrForeign
	}
	h, err := r.top.child(top[1:])
	if err != nil {
		return handle{}, err
	}
	magic := uint32(unix.TMPFS_MAGIC)
	if fsType == "proc" {
		magic = unix.PROC_SUPER_MAGIC
	}
	if !h.isDir() || r.places[h.mount] == model.Layer || uint32(h.statfs().Type) != magic || r.fromHost(h.device) {
		h.close()
		return handle{}, ErrForeign
	}
	return h, nil
}
