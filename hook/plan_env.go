package hook

import (
	"cmp"
	"path"
	"slices"
	"strconv"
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
		if p.inductorMustMove() {
			offer(inductorVariable, p.inductorCache())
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
	const key = inductorVariable
	if _, set := p.bundle.LookupEnv(key); set || !p.Request.Cache {
		return
	}
	m, _ := p.bundle.MountAt(path.Clean(cmp.Or(p.bundle.Getenv("TMPDIR"), "/tmp")))
	p.image.home = p.bundle.Getenv("HOME")
	if path.IsAbs(p.cacheHome()) && (slices.Contains(m.Options, "ro") || slices.Contains(m.Options, "noexec")) {
		p.Env = append(p.Env, key+"="+p.inductorCache())
	}
}
