package containment

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/tests/simtest"
)

// The host's /outside is in no container. Its /volume is at /vol, and belongs
// to a user that no container runs as. Each canary file is a sound loader
// cache, and each full folder has the names that the hook looks for.
const makeCanaries = `
mkdir -p /outside/empty /volume/empty /outside/full/nvtx3 /volume/closed/nvtx3
for dir in /outside/full /volume/closed; do
	for name in passwd ld.so.cache libc.so.6 sh libcuda.so.999.1 nvtx3/nvToolsExt.h; do cp /etc/ld.so.cache $dir/$name; done
done
cp /etc/ld.so.cache /outside/file; cp /etc/ld.so.cache /volume/secret
chown -R 4242:4242 /volume; chmod 600 /volume/secret; chmod 700 /volume/closed`

const changes = unix.IN_MODIFY | unix.IN_ATTRIB | unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVE

// canaries notices what is done to files that the hook must leave alone.
type canaries struct {
	t       *testing.T
	h       *simtest.Host
	fd      int
	watched map[uint32]string
	// opens is IN_OPEN, unless the kernel also reports O_PATH, which opens nothing.
	opens uint32
	state string
}

func newCanaries(t *testing.T, h *simtest.Host) *canaries {
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	simtest.Check(t, err)
	t.Cleanup(func() { unix.Close(fd) })
	c := &canaries{t: t, h: h, fd: fd, watched: map[uint32]string{}, opens: unix.IN_OPEN}
	h.Sh(makeCanaries)
	c.state = c.describe()
	h.Do(func() error {
		var errs []error
		for _, dir := range []string{"", "/empty", "/full", "/full/nvtx3"} {
			errs = append(errs, c.watch("/outside"+dir, changes|unix.IN_ACCESS|unix.IN_OPEN))
		}
		for _, file := range []string{"/secret", "/closed", "/closed/nvtx3"} {
			errs = append(errs, c.watch("/volume"+file, changes|unix.IN_ACCESS))
		}
		probe, err := unix.Open("/outside/file", unix.O_PATH|unix.O_CLOEXEC, 0)
		return errors.Join(append(errs, err, unix.Close(probe), c.watch("/volume", changes), c.watch("/volume/empty", changes))...)
	})
	if len(c.events()) > 0 {
		c.opens = unix.IN_ACCESS
	}
	return c
}

// watch must be called on a thread that sees the file.
func (c *canaries) watch(file string, mask uint32) error {
	id, err := unix.InotifyAddWatch(c.fd, file, mask|unix.IN_DONT_FOLLOW)
	c.watched[uint32(id)] = file
	return err
}

// events returns what has happened since the last call.
func (c *canaries) events() (events []string) {
	buf := make([]byte, 64<<10)
	for {
		n, err := unix.Read(c.fd, buf)
		if errors.Is(err, unix.EAGAIN) {
			return events
		}
		simtest.Check(c.t, err)
		for rest := buf[:n]; len(rest) > 0; {
			id, mask, length := binary.NativeEndian.Uint32(rest), binary.NativeEndian.Uint32(rest[4:]), binary.NativeEndian.Uint32(rest[12:])
			file := filepath.Join(c.watched[id], strings.TrimRight(string(rest[unix.SizeofInotifyEvent:][:length]), "\x00"))
			rest = rest[unix.SizeofInotifyEvent+length:]
			if mask&changes != 0 {
				events = append(events, "changed "+file)
			} else if mask&(unix.IN_IGNORED|unix.IN_UNMOUNT) == 0 {
				events = append(events, "read "+file)
			}
		}
	}
}

// describe lists the canaries' metadata. A change of content shows in the ctime.
func (c *canaries) describe() string {
	var b strings.Builder
	c.h.Do(func() error {
		list := func(file string, _ fs.DirEntry, err error) error {
			var st unix.Stat_t
			err = errors.Join(err, unix.Lstat(file, &st))
			fmt.Fprintln(&b, file, st.Ino, st.Mode, st.Uid, st.Gid, st.Nlink, st.Size, st.Mtim, st.Ctim)
			return err
		}
		return errors.Join(filepath.WalkDir("/outside", list), filepath.WalkDir("/volume", list))
	})
	return b.String()
}

// during returns what happened to the canaries while f ran.
func (c *canaries) during(f func()) []string {
	c.events()
	f()
	found := c.events()
	if state := c.describe(); state != c.state {
		found, c.state = append(found, "the canaries' metadata differs"), state
	}
	slices.Sort(found)
	return slices.Compact(found)
}

func within(file, dir string) bool { return strings.HasPrefix(file+"/", dir+"/") }

// judgeMounts finds fault with the mounts that a container has gained.
func judgeMounts(rootfs string, before, after []*mountinfo.Info) (faults []string) {
	old, byID := map[int]bool{}, map[int]*mountinfo.Info{}
	for _, m := range before {
		old[m.ID] = true
	}
	for _, m := range after {
		byID[m.ID] = m
	}
	for _, m := range after {
		if old[m.ID] {
			continue
		}
		fault := func(what string) { faults = append(faults, "the mount at "+m.Mountpoint+" "+what) }
		parent, options := byID[m.Parent], strings.Split(m.Options, ",")
		ours := m.Source == "gpuhook"
		switch {
		case !within(m.Mountpoint, rootfs):
			fault("is outside the root")
		case old[parent.ID] && parent.Mountpoint != rootfs && parent.Mountpoint != rootfs+"/dev":
			fault("is in a volume")
		case !slices.Contains(options, "nosuid"):
			fault("allows setuid")
		case within(m.Root, "/outside") || within(m.Root, "/volume") || within(m.Root, rootfs):
			fault("has a source that the image chose")
		case !ours && !slices.Contains(options, "ro") && !strings.Contains(m.Root, "/cache/gpuhook/"):
			fault("lets the container write the host's files")
		}
		for _, other := range after {
			if other != m && (other == parent && other.Mountpoint == m.Mountpoint || other.Parent == m.Parent && within(other.Mountpoint, m.Mountpoint)) {
				fault("covers " + other.Mountpoint)
			}
		}
	}
	return faults
}
