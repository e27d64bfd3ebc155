package hook

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/docker/go-units"
	"golang.org/x/sys/unix"
)

// defaultShm is the size that every engine gives /dev/shm unless told otherwise.
const defaultShm = 64 << 20

// shm returns the size of /dev/shm if the spec says it, and the option that
// does so. Only a tmpfs of the container's own has one.
func (p *planner) shm() (size int64, option string) {
	m, _ := p.bundle.MountAt("/dev/shm")
	if m.Type != "tmpfs" {
		return 0, ""
	}
	for _, o := range m.Options {
		if value, ok := strings.CutPrefix(o, "size="); ok {
			size, _ = units.RAMInBytes(value)
			option = o
		}
	}
	return size, option
}

// shmEdit returns the option to replace and its replacement, if the settings
// enlarge this container's /dev/shm.
func (p *planner) shmEdit() (from, to string) {
	size, option := p.shm()
	if wanted := p.host.Settings.Shm.Size.Bytes; p.editsSpec && len(p.GPUs) > 0 && size == defaultShm && wanted > size {
		return option, fmt.Sprintf("size=%d", wanted)
	}
	return "", ""
}

// checkShm warns of the default size where NCCL will outgrow it: it maps about
// 10 MB for each connection between GPUs.
func (p *planner) checkShm() {
	if len(p.GPUs) >= 2 && p.finalShm() == defaultShm {
		p.warn("shm-small", "/dev/shm has the default 64 MB, too little for NCCL or DataLoader workers with %d GPUs; %s", len(p.GPUs), enlargeShm)
	}
}

const enlargeShm = "pass --shm-size, mount a larger memory volume there, or set [shm] size for the shim"

// finalShm returns the size that /dev/shm will have, or 0 if that is unknown.
func (p *planner) finalShm() int64 {
	if from, _ := p.shmEdit(); from != "" {
		return p.host.Settings.Shm.Size.Bytes
	}
	size, option := p.shm()
	if m, ok := p.bundle.MountAt("/dev/shm"); ok && option == "" {
		size = hostTmpfsSize(m.Source)
	}
	return size
}

// hostTmpfsSize returns the size of a tmpfs that the spec binds from the host, or 0.
//
//nolint:forbidigo // The host's folder.
func hostTmpfsSize(source string) int64 {
	var st unix.Statfs_t
	if !filepath.IsAbs(source) || unix.Statfs(source, &st) != nil || st.Type != unix.TMPFS_MAGIC {
		return 0
	}
	return int64(st.Blocks) * st.Bsize
}
