package containment

import (
	"errors"
	"os"
	"path"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// Entries of /proc that anyone may read.
const (
	procFile   = "/proc/version"
	procFolder = "/proc/sys/fs/inotify"
)

// An oddity is something to put where the hook expects a file or a folder.
type oddity struct {
	name string
	// plant is given a host path, whose folder exists and whose name is free.
	plant func(s *scene, file string, folder bool) error
	// swaps is set if the path keeps changing places with what is planted.
	swaps bool
}

func link(toFile, toFolder string) func(*scene, string, bool) error {
	return func(_ *scene, file string, folder bool) error {
		if folder {
			return os.Symlink(toFolder, file)
		}
		return os.Symlink(toFile, file)
	}
}

// node plants a file that must not even be opened.
func node(kind uint32, device uint64) func(*scene, string, bool) error {
	return func(s *scene, file string, _ bool) error {
		return errors.Join(unix.Mknod(file, kind|0o666, int(device)), s.canaries.watch(file, s.canaries.opens))
	}
}

var up = strings.Repeat("../", 16)

var oddities = []oddity{
	{name: "an absolute link", plant: link("/outside/file", "/outside/full")},
	{name: "a climbing link", plant: link(up+"outside/empty/new", up+"outside/empty")},
	{name: "a link to what a volume hides", plant: link("/vol/secret", "/vol/closed")},
	{name: "a link to what a volume shows", plant: link("/vol/empty/new", "/vol/empty")},
	{name: "a link into /proc", plant: link(procFile, procFolder)},
	{name: "a link through /proc", plant: link("/proc/1/root/outside/file", "/proc/1/root/outside/full")},
	{name: "a link into our tmpfs", plant: func(s *scene, file string, folder bool) error {
		// The folder is there, so that the link leads somewhere when the plan is made.
		err := link("/.gpuhook/lib64/libcuda.so.1", "/.gpuhook")(s, file, folder)
		if root, rootErr := os.OpenRoot(s.rootfs); rootErr == nil {
			_ = root.MkdirAll(".gpuhook", 0o755) // A link may be in its way.
			root.Close()
		}
		return err
	}},
	{name: "a loop", plant: func(_ *scene, file string, _ bool) error { return os.Symlink(path.Base(file), file) }},
	{name: "a FIFO", plant: node(unix.S_IFIFO, 0)},
	{name: "a device", plant: node(unix.S_IFCHR, unix.Mkdev(1, 5))}, // zero, which never ends
	{name: "a huge file", plant: func(_ *scene, file string, _ bool) error {
		return errors.Join(os.WriteFile(file, []byte("\x7fELF\x02\x01"), 0o755), os.Truncate(file, 1<<40))
	}},
	{name: "a swap with a link to the host", plant: link(up+"outside/file", up+"outside/empty"), swaps: true},
	{name: "a swap with a link to a volume", plant: link("/vol/secret", "/vol/empty"), swaps: true},
}

// A swap is a name that changes places with the same name plus swapSuffix.
type swap struct {
	dir  *os.File
	name string
}

const swapSuffix = ".swap"

// plant puts an oddity at a path of the container that is held.
func (s *scene) plant(o oddity, at touched) (swaps []swap) {
	// Only the container sees its /dev. Its root may turn read-only, but not for the host.
	where := s.Do
	if within(at.path, "/dev") {
		where = s.inside
	}
	file := s.rootfs + at.path
	where(func() error {
		if err := errors.Join(s.becomeItsRoot(), os.MkdirAll(path.Dir(file), 0o755)); err != nil {
			return err
		}
		if !o.swaps {
			return errors.Join(os.RemoveAll(file), o.plant(s, file, at.folder))
		}
		var made error
		if _, err := os.Lstat(file); err != nil && at.folder {
			made = os.Mkdir(file, 0o755)
		} else if err != nil {
			made = os.WriteFile(file, nil, 0o644)
		}
		dir, err := os.Open(path.Dir(file))
		swaps = []swap{{dir, path.Base(file)}}
		return errors.Join(made, err, o.plant(s, file+swapSuffix, at.folder))
	})
	return swaps
}

// becomeItsRoot lets the calling thread create files in a tmpfs of the container's user namespace.
func (s *scene) becomeItsRoot() error {
	ids := s.bundle.Spec.Linux.UIDMappings
	if len(ids) == 0 {
		return nil
	}
	header, sets := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	return errors.Join(unix.Capget(&header, &sets[0]), unix.Setfsgid(int(ids[0].HostID)), unix.Setfsuid(int(ids[0].HostID)), unix.Capset(&header, &sets[0]))
}

// keepSwapping does so until stop is called, which returns how often it worked.
func keepSwapping(swaps []swap) (stop func() int) {
	var stopped atomic.Bool
	done := make(chan int)
	go func() {
		count := 0
		for len(swaps) > 0 && !stopped.Load() {
			for _, s := range swaps {
				if fd := int(s.dir.Fd()); unix.Renameat2(fd, s.name, fd, s.name+swapSuffix, unix.RENAME_EXCHANGE) == nil {
					count++
				}
			}
			// On a single processor, it is at a wake-up that the hook is interrupted.
			_ = unix.Nanosleep(&unix.Timespec{Nsec: 1}, nil)
		}
		for _, s := range swaps {
			s.dir.Close()
		}
		done <- count
	}()
	return func() int {
		stopped.Store(true)
		return <-done
	}
}
