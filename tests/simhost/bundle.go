package simhost

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/tests/assets"
)

// The IDs that a container's user namespace maps, which are also User's subordinate IDs.
const (
	subID   = 100000
	idCount = 65536
)

// BundleOptions describe a container. Bundle.Spec can change the rest.
type BundleOptions struct {
	// Image is the root filesystem; the default is assets.GlibcImage.
	Image *assets.Asset
	// Env is added to the container's PATH.
	Env []string
	// UID is the user and the group of the container's process.
	UID uint32
	// ReadOnlyRoot sets root.readonly, as "docker run --read-only" does.
	ReadOnlyRoot bool
	// ReadOnlyMount hands the runtime a rootfs on a read-only filesystem.
	// Make any change to Rootfs before the first start.
	ReadOnlyMount bool
	// UserNamespace maps the container's IDs to 100000 and up, as Docker's userns-remap does.
	UserNamespace bool
	// Rootless runs the runtime as User, who is root in the container and its only user.
	// Such a container has no device cgroup.
	Rootless bool
}

// A Bundle is an OCI bundle in a host, with a writable layer over its image.
type Bundle struct {
	// ID is the container's ID.
	ID string
	// Dir is the bundle's folder.
	Dir string
	// Rootfs is the container's root as the host sees it. It is always writable,
	// so that a test can change the image before a start.
	Rootfs string
	// Layer holds what was written over the image: what "docker commit" would keep.
	Layer string
	// Spec is written to config.json at each start. It resembles Docker's.
	Spec *specs.Spec

	host *Host
	uid  int // who runs the runtime
}

var bundleCount atomic.Int64

// NewBundle makes a bundle, and first fetches its image if need be.
func (h *Host) NewBundle(o BundleOptions) (*Bundle, error) {
	image, err := AssetDir(cmp.Or(o.Image, assets.GlibcImage))
	if err != nil {
		return nil, err
	}
	id := fmt.Sprint("c", bundleCount.Add(1))
	dir := "/bundles/" + id
	b := &Bundle{ID: id, Dir: dir, Rootfs: dir + "/rootfs", Layer: dir + "/layer", Spec: newSpec(id, o), host: h}

	owner := 0
	switch {
	case o.Rootless:
		owner, b.uid = UserID, UserID
	case o.UserNamespace:
		owner = subID
	}
	var userns *os.File
	if owner != 0 {
		if userns, err = newUserNamespace(owner); err != nil {
			return nil, err
		}
		defer userns.Close()
	}
	err = h.Do(func() error {
		if err := errors.Join(os.MkdirAll(b.Layer, 0o755), os.Chown(b.Layer, owner, owner), os.Chown(dir, b.uid, b.uid)); err != nil {
			return err
		}
		if userns != nil {
			if err := mountShifted(image, dir+"/image", userns); err != nil {
				return err
			}
			image = dir + "/image"
		}
		if err := overlay(b.Rootfs, b.Layer, image); err != nil || !o.ReadOnlyMount {
			return err
		}
		b.Spec.Root.Path = "rootfs-ro"
		// An overlay with no upper layer, since crun would make a read-only bind mount writable again.
		if err := os.Mkdir(dir+"/empty", 0o755); err != nil {
			return err
		}
		return mount("overlay", dir+"/rootfs-ro", "overlay", unix.MS_RDONLY, "lowerdir="+b.Rootfs+":"+dir+"/empty")
	})
	if err != nil {
		return nil, fmt.Errorf("make bundle: %w", err)
	}
	return b, nil
}

// Changes lists the paths in Layer, as the container names them. Folders end in a slash.
func (b *Bundle) Changes() (paths []string, err error) {
	err = b.host.Do(func() error {
		return filepath.WalkDir(b.Layer, func(path string, d fs.DirEntry, err error) error {
			if err != nil || path == b.Layer {
				return err
			}
			if d.IsDir() {
				path += "/"
			}
			paths = append(paths, strings.TrimPrefix(path, b.Layer))
			return nil
		})
	})
	return paths, err
}

// newUserNamespace returns a user namespace whose root is the host's ID owner.
func newUserNamespace(owner int) (*os.File, error) {
	ids := []syscall.SysProcIDMap{{HostID: owner, Size: idCount}}
	cmd := exec.Command("cat")
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWUSER, UidMappings: ids, GidMappings: ids}
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("make user namespace: %w", err)
	}
	ns, err := os.Open(fmt.Sprintf("/proc/%d/ns/user", cmd.Process.Pid))
	return ns, errors.Join(err, stdin.Close(), cmd.Wait())
}

// mountShifted shows source at target with its owners moved into userns, which
// spares the copy and chown that an engine would make.
func mountShifted(source, target string, userns *os.File) error {
	if err := os.Mkdir(target, 0o755); err != nil {
		return err
	}
	tree, err := unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return &os.PathError{Op: "open_tree", Path: source, Err: err}
	}
	defer unix.Close(tree)
	attr := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_IDMAP, Userns_fd: uint64(userns.Fd())}
	if err := unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &attr); err != nil {
		return fmt.Errorf("%w: the asset cache must be on a filesystem with ID-mapped mounts: %w", ErrUnavailable, err)
	}
	return os.NewSyscallError("move_mount", unix.MoveMount(tree, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH))
}

func newSpec(id string, o BundleOptions) *specs.Spec {
	caps := strings.Fields(`CAP_AUDIT_WRITE CAP_CHOWN CAP_DAC_OVERRIDE CAP_FOWNER CAP_FSETID CAP_KILL CAP_MKNOD
		CAP_NET_BIND_SERVICE CAP_NET_RAW CAP_SETFCAP CAP_SETGID CAP_SETPCAP CAP_SETUID CAP_SYS_CHROOT`)
	kernelFS := func(more ...string) []string { return append([]string{"nosuid", "noexec", "nodev"}, more...) }
	s := &specs.Spec{
		Version:     "1.0.2", // crun 1.8 refuses newer ones
		Hostname:    id,
		Root:        &specs.Root{Path: "rootfs", Readonly: o.ReadOnlyRoot},
		Annotations: map[string]string{},
		Process: &specs.Process{
			Args: []string{"true"}, Cwd: "/",
			Env:          append([]string{"PATH=" + defaultPath}, o.Env...),
			User:         specs.User{UID: o.UID, GID: o.UID},
			Capabilities: &specs.LinuxCapabilities{Bounding: caps},
		},
		Mounts: []specs.Mount{
			{Destination: "/proc", Type: "proc", Source: "proc", Options: kernelFS()},
			{Destination: "/dev", Type: "tmpfs", Source: "tmpfs", Options: []string{"nosuid", "strictatime", "mode=755", "size=65536k"}},
			{Destination: "/dev/pts", Type: "devpts", Source: "devpts", Options: []string{"nosuid", "noexec", "newinstance", "ptmxmode=0666", "mode=0620"}},
			{Destination: "/dev/shm", Type: "tmpfs", Source: "shm", Options: kernelFS("mode=1777", "size=65536k")},
			{Destination: "/dev/mqueue", Type: "mqueue", Source: "mqueue", Options: kernelFS()},
			{Destination: "/sys", Type: "sysfs", Source: "sysfs", Options: kernelFS("ro")},
		},
		Linux: &specs.Linux{
			Namespaces: []specs.LinuxNamespace{
				{Type: specs.MountNamespace},
				{Type: specs.PIDNamespace},
				{Type: specs.NetworkNamespace},
				{Type: specs.IPCNamespace},
				{Type: specs.UTSNamespace},
			},
			MaskedPaths:   []string{"/proc/kcore", "/proc/keys", "/proc/timer_list", "/sys/firmware"},
			ReadonlyPaths: []string{"/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"},
		},
	}
	if o.UID == 0 {
		s.Process.Capabilities.Effective, s.Process.Capabilities.Permitted = slices.Clone(caps), slices.Clone(caps)
	}
	ids := specs.LinuxIDMapping{HostID: UserID, Size: 1}
	if !o.Rootless {
		ids = specs.LinuxIDMapping{HostID: subID, Size: idCount}
		s.Linux.CgroupsPath = "/" + id
		s.Linux.Resources = &specs.LinuxResources{Devices: []specs.LinuxDeviceCgroup{{Allow: false, Access: "rwm"}}}
	}
	if o.Rootless || o.UserNamespace {
		s.Linux.Namespaces = append(s.Linux.Namespaces, specs.LinuxNamespace{Type: specs.UserNamespace})
		s.Linux.UIDMappings, s.Linux.GIDMappings = []specs.LinuxIDMapping{ids}, []specs.LinuxIDMapping{ids}
	}
	return s
}
