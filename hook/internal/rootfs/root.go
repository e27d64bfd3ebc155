// Package rootfs is the only way to a container's files. The image is
// untrusted and may change while we work, so a path is resolved once, inside
// the root, and everything after that acts on the descriptor.
//
// Staying inside the root is not enough, because the root already holds every
// volume and a writable /proc. So each descriptor's mount decides what may be
// done through it: see Place.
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
)

// Place is the kind of mount that holds a file.
type Place int

const (
	// Volume is any mount of the user's. We act there with the process's
	// credentials, and mount nothing.
	Volume Place = iota
	// Scratch is a Volume that is a tmpfs made for this container alone.
	Scratch
	// Kernel is proc, sys or cgroup, where we do nothing.
	Kernel
	// Reserved is a tmpfs of ours that is written only through its Dir, so that
	// no link of the image's can steer anything into it.
	Reserved
	// Image is the root's own mount.
	Image
	// Dev is the tmpfs that the runtime made for /dev.
	Dev
	// Ours is a tmpfs that we made.
	Ours
)

// Own reports whether we may act as root, and mount, in that place.
func (p Place) Own() bool { return p >= Image }

// isUsers reports whether the place is a mount of the user's.
func (p Place) isUsers() bool { return p <= Scratch }

// ErrForeign means that a path leads to a mount where we may not do what was asked.
var ErrForeign = errors.New("it leads into a volume, a kernel file system or another of gpuhook's folders")

// Root is a handle on a container's root folder.
type Root struct {
	// ReadOnly is set if the root is on a read-only mount.
	ReadOnly bool

	top     handle
	options Options
	places  map[uint64]Place // by mount id
	// unmounted holds the destinations of mounts that do not exist yet.
	unmounted []string
	// hostDevices holds the file systems that the spec binds from the host.
	hostDevices      map[uint64]bool
	masked, readOnly fileSet
	// seen holds Stat's answers. Whatever makes a change, or hands out a Dir, sets it to nil.
	seen map[string]Info

	steps int
	// isUser is set while the thread has the process's credentials.
	isUser              bool
	noOpenat2, lockLost bool
}

// OpenImage opens a root on which the runtime has mounted nothing yet. It is
// for reading. Paths under the spec's mounts are reported as missing files in
// a volume.
func OpenImage(dir string, mounts []specs.Mount) (*Root, error) {
	r, err := open(dir)
	if err != nil {
		return nil, err
	}
	r.options.Mounts = mounts
	for _, m := range mounts {
		r.unmounted = append(r.unmounted, path.Join("/", m.Destination))
	}
	return r, nil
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
}

// Open opens a root that already holds the spec's mounts. To mount in it, the
// calling thread must be in the container's mount namespace.
func Open(dir string, options Options) (*Root, error) {
	r, err := open(dir)
	if err != nil {
		return nil, err
	}
	r.options = options
	if err := r.options.Owner.assume(); err != nil {
		r.Close()
		return nil, err
	}
	if dev, err := r.openRuntimeMount("/dev", "tmpfs"); err == nil {
		r.places[dev.mount] = Dev
		dev.close()
	}
	return r, nil
}

func open(dir string) (*Root, error) {
	//nolint:forbidigo // The root's own path comes from the engine, not from the image.
	fd, err := unix.Open(dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open rootfs %s: %w", dir, err)
	}
	top, err := newHandle(fd)
	if err != nil {
		return nil, fmt.Errorf("open rootfs %s: %w", dir, err)
	}
	r := &Root{top: top, places: map[uint64]Place{top.mount: Image}, seen: make(map[string]Info, 64)}
	r.ReadOnly = top.statfs().Flags&unix.ST_RDONLY != 0
	return r, nil
}

// Close releases the handle.
func (r *Root) Close() { r.top.close() }

// Is reports whether the root is the folder that st describes.
func (r *Root) Is(st *unix.Stat_t) bool {
	var own unix.Stat_t
	return unix.Fstat(r.top.fd, &own) == nil && own.Dev == st.Dev && own.Ino == st.Ino
}

func (r *Root) placeOf(h handle) Place {
	if place, known := r.places[h.mount]; known {
		return place
	}
	place := Volume
	switch uint32(h.statfs().Type) {
	case unix.PROC_SUPER_MAGIC, unix.SYSFS_MAGIC, unix.CGROUP_SUPER_MAGIC, unix.CGROUP2_SUPER_MAGIC,
		unix.DEBUGFS_MAGIC, unix.TRACEFS_MAGIC, unix.SECURITYFS_MAGIC, unix.SELINUX_MAGIC, unix.BPF_FS_MAGIC,
		unix.EFIVARFS_MAGIC, unix.PSTOREFS_MAGIC, unix.BINFMTFS_MAGIC, unix.DEVPTS_SUPER_MAGIC, configfsMagic, mqueueMagic:
		place = Kernel
	case unix.TMPFS_MAGIC:
		r.places[h.mount] = Volume // For the walks that finding out takes.
		place = r.placeOfTmpfs(h)
	}
	r.places[h.mount] = place
	return place
}

const (
	configfsMagic = 0x62656570
	mqueueMagic   = 0x19800202
)

func (r *Root) placeOfTmpfs(h handle) Place {
	if r.fromHost(h) {
		return Volume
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
			return Kernel
		default:
			return Scratch
		}
	}
	return Volume
}

// fromHost reports whether h is on a file system that a volume comes from. By
// a link at a volume's destination, an image can have the runtime mount that
// volume anywhere, even over /dev.
func (r *Root) fromHost(h handle) bool {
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
	return r.hostDevices[h.device]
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
	if !h.isDir() || r.places[h.mount] == Image || uint32(h.statfs().Type) != magic || r.fromHost(h) {
		h.close()
		return handle{}, ErrForeign
	}
	return h, nil
}
