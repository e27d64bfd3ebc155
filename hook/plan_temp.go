package hook

import (
	"slices"

	"golang.org/x/sys/unix"
)

// tempDirs lists the directories that Python's tempfile tries, in its order.
// The last is the working directory.
func (p *planner) tempDirs() (dirs []string) {
	for _, key := range []string{"TMPDIR", "TEMP", "TMP"} {
		if dir := p.getenv(key); dir != "" {
			dirs = append(dirs, p.absolute(dir))
		}
	}
	return append(dirs, "/tmp", "/var/tmp", "/usr/tmp", p.absolute("."))
}

// ownTempDir returns the temporary directory that the process has without our help, or "".
func (p *planner) ownTempDir() string {
	dirs := p.tempDirs()
	i := slices.IndexFunc(dirs, func(dir string) bool {
		info := p.stat(dir)
		return (info.IsDir() || info.Assumed) && p.writable(info)
	})
	if i < 0 {
		return ""
	}
	return dirs[i]
}

// planTempDir provides a temporary directory only if the process has none at
// all. Were there one further down the list, such as a volume, ours would take
// the writes that were meant for it.
func (p *planner) planTempDir() {
	if dir := p.ownTempDir(); dir != "" {
		// For a running container this shows the one that it was given.
		if p.root.ReadOnly && p.stat(dir).Exists {
			p.addCache(wantedCache{dir: dir, reason: tempReason}, cacheExists, cacheWork{})
		}
		if p.stat(dir).NoExec && p.getenv(inductorVariable) == "" {
			p.warn("cache-noexec", "torch.compile keeps its code in %.200q, which is on a noexec mount; set %s=%.200s, as the shim would",
				dir, inductorVariable, p.inductorCache())
		}
		return
	}
	if !p.provideTempDir() {
		p.warn("cache-unwritable", "user %d can write no temporary directory, so torch.compile, Triton and CuPy will fail; mount a tmpfs with exec at %.200q",
			p.bundle.Config.Process.User.UID, p.tempDirs()[0])
	}
}

func (p *planner) provideTempDir() bool {
	dirs := p.tempDirs()
	for _, dir := range dirs[:len(dirs)-1] {
		w := wantedCache{dir: p.resolved(dir), reason: tempReason, temporary: true}
		if info := p.stat(w.dir); info.Mode&unix.S_IFMT == unix.S_IFDIR && !p.inOurFolders(w.dir) && p.provideCache(w, info) == nil {
			p.caches.tempDir = w.dir
			return true
		}
	}
	return false
}

const (
	tempReason       = "the temporary directory"
	inductorVariable = "TORCHINDUCTOR_CACHE_DIR"
)

// inductorMustMove reports whether TorchInductor cannot keep its code in the
// temporary directory. Where we provide one it stays, since an entry point may
// yet point TMPDIR at a volume, and our variable would send those writes to memory.
func (p *planner) inductorMustMove() bool {
	if dir := p.ownTempDir(); dir != "" {
		return p.stat(dir).NoExec
	}
	// This only asks, so it plans on a copy.
	trial := *p
	trial.Plan, trial.covered, trial.caches = &Plan{DriverDir: p.DriverDir}, nil, privateCaches{work: map[string]cacheWork{}}
	return p.readOnlyRoot() && (p.Request.CacheAll || !trial.provideTempDir())
}

func (p *planner) inductorCache() string { return p.cacheHome() + "/torchinductor" }
