package rootfs

import (
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/hook/internal/model"
)

// Prepared reports whether one of a container's mounts is a tmpfs of ours on one of
// our directories. No file or variable of the image's can imitate that. Someone
// else's CDI spec can leave other mounts of ours, and those do not count.
func Prepared(ourMounts []string) bool {
	// The image's links can lead /usr/local elsewhere, so only the last name is compared.
	return slices.ContainsFunc(ourMounts, func(mountPoint string) bool {
		return slices.ContainsFunc(model.OurDirs[:], func(dir string) bool { return path.Base(mountPoint) == path.Base(dir) })
	})
}

// OurMountsOf returns where a running container has a tmpfs of ours, or a file of one. Any user may ask.
func OurMountsOf(pid int) ([]string, error) {
	return ourMounts(strconv.Itoa(pid), func(m *mountinfo.Info) bool { return m.Mountpoint == "/" }, func(uint64) bool { return false })
}

// OurMounts is OurMountsOf for the container in whose mount namespace the calling thread is.
// A busy host has thousands of mounts, so it reads none unless one of the paths is on a tmpfs.
func (r *Root) OurMounts(paths ...string) []string {
	if !slices.ContainsFunc(paths, func(file string) bool {
		info, _ := r.Stat(file)
		return info.Exists && info.Place.IsVolume()
	}) {
		return nil
	}
	// With an error there is none, and the start goes on as a first one.
	found, _ := ourMounts("thread-self", func(m *mountinfo.Info) bool { return uint64(m.ID) == r.top.mount }, r.fromHost)
	return found
}

// ourMounts leaves out a tmpfs that came along with a volume, as it does where containers are nested.
func ourMounts(process string, isRoot func(*mountinfo.Info) bool, fromHost func(device uint64) bool) (found []string, err error) {
	//nolint:forbidigo // The host's /proc, outside the root.
	table, err := os.Open("/proc/" + process + "/mountinfo")
	if err != nil {
		return nil, err
	}
	defer table.Close()
	mounts, err := mountinfo.GetMountsFromReader(table, func(m *mountinfo.Info) (skip, stop bool) {
		return !isRoot(m) && (m.FSType != "tmpfs" && m.FSType != "proc" || fromHost(unix.Mkdev(uint32(m.Major), uint32(m.Minor)))), false
	})
	byID := map[int]*mountinfo.Info{}
	for _, m := range mounts {
		byID[m.ID] = m
	}
	for _, m := range mounts {
		if m.Source != tmpfsSource {
			continue
		}
		// It lies on the root, or on the runtime's /dev or /proc, which lies on the root.
		root := byID[m.Parent]
		if root != nil && !isRoot(root) {
			root = byID[root.Parent]
		}
		if root != nil && isRoot(root) {
			found = append(found, path.Join("/", strings.TrimPrefix(m.Mountpoint, root.Mountpoint)))
		}
	}
	return found, err
}
