package hook

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/go-units"
)

// planEnv lists the variables that would help the process. None overrides one
// that is set, even to nothing.
func (p *planner) planEnv() {
	offer := func(key, value string) {
		if _, set := p.bundle.LookupEnv(key); !set {
			p.Env = append(p.Env, key+"="+value)
		}
	}
	if p.Request.Cache {
		// Python's getpass.getuser tries these, then passwd, and TorchInductor
		// fails without an answer.
		named := slices.ContainsFunc([]string{"LOGNAME", "USER", "LNAME", "USERNAME"}, func(key string) bool { return p.bundle.Getenv(key) != "" })
		if !named && !p.image.known && !p.stat("/etc/passwd").Assumed {
			offer("USER", strconv.FormatUint(uint64(p.bundle.Config.Process.User.UID), 10))
		}
		if _, problem := p.tempDirProblem(); problem != "" {
			offer("TORCHINDUCTOR_CACHE_DIR", p.inductorCache())
		}
	}
	if p.driver == nil {
		return
	}
	// Triton finds libcuda by running that very path.
	if slices.Contains(p.Request.Capabilities, "compute") && !p.exists("/sbin/ldconfig") {
		offer("TRITON_LIBCUDA_PATH", p.libraryDir(false))
	}
	if p.root.ReadOnly && !p.image.musl && !p.exists(loaderCache) && !p.vacant(path.Dir(loaderCache)) {
		offer("LD_LIBRARY_PATH", p.libraryDir(false))
	}
}

// planEnvWithoutImage is the part of planEnv that the spec alone decides.
func (p *planner) planEnvWithoutImage() {
	const key = "TORCHINDUCTOR_CACHE_DIR"
	if _, set := p.bundle.LookupEnv(key); set || !p.Request.Cache {
		return
	}
	m, _ := p.bundle.MountAt(path.Clean(cmp.Or(p.bundle.Getenv("TMPDIR"), "/tmp")))
	p.image.home = p.bundle.Getenv("HOME")
	if path.IsAbs(p.cacheHome()) && (slices.Contains(m.Options, "ro") || slices.Contains(m.Options, "noexec")) {
		p.Env = append(p.Env, key+"="+p.inductorCache())
	}
}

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
