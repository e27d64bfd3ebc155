package caches

import (
	"cmp"
	"path"
	"slices"
	"strconv"

	"github.com/gpuhook/gpuhook/hook/internal/model"
)

const tempReason = "the temporary directory"

// tempDirs lists the directories that Python's tempfile tries, in its order.
// The last is the working directory.
func (p *Planner) tempDirs() (dirs []string) {
	for _, key := range []string{"TMPDIR", "TEMP", "TMP"} {
		if dir := p.tree.Getenv(key); dir != "" {
			dirs = append(dirs, p.tree.Absolute(dir))
		}
	}
	return append(dirs, "/tmp", "/var/tmp", "/usr/tmp", p.tree.Absolute("."))
}

// ownTempDir returns the temporary directory that the process has without our help, or "".
func (p *Planner) ownTempDir() string {
	for _, dir := range p.tempDirs() {
		if info := p.tree.Stat(dir); (info.IsDir() || info.Assumed) && p.tree.Writable(info) {
			return dir
		}
	}
	return ""
}

// decideTempDir provides a temporary directory only if the process has none at
// all. Were there one further down the list, such as a volume, ours would take
// the writes that were meant for it.
func (p *Planner) decideTempDir() {
	if dir := p.ownTempDir(); dir != "" {
		info := p.tree.Stat(dir)
		// For a running container this shows the one that it was given.
		if p.tree.Image.ReadOnly() && info.Exists {
			p.dirs = append(p.dirs, directory{path: dir, reason: tempReason, remedy: usable})
		}
		if info.NoExec && p.tree.Getenv(inductorVariable) == "" {
			p.notes.Warn("cache-noexec", "torch.compile keeps its code in %.200q, which is on a noexec mount; set %s=%.200s, as the shim would",
				dir, inductorVariable, p.inductorCache())
		}
	} else if d, ok := p.provideTempDir(); ok {
		p.dirs, p.tempDir = append(p.dirs, d), d.path
	} else {
		p.notes.Warn("cache-unwritable", "user %d can write no temporary directory, so torch.compile, Triton and CuPy will fail; mount a tmpfs with exec at %.200q",
			p.user.uid, p.tempDirs()[0])
	}
}

func (p *Planner) provideTempDir() (directory, bool) {
	dirs := p.tempDirs()
	for _, dir := range dirs[:len(dirs)-1] {
		w := wantedDir{path: p.resolve(dir), reason: tempReason, temporary: true}
		if info := p.tree.Stat(w.path); info.Type == model.TypeDirectory && !p.tree.InOurDirs(w.path) {
			if d, err := p.provide(w, info); err == nil {
				return d, true
			}
		}
	}
	return directory{}, false
}

// Variables calls offer for each variable that would help the tools.
func (p *Planner) Variables(offer func(key, value string)) {
	// Python's getpass.getuser tries the environment, then passwd, and TorchInductor fails without an answer.
	if p.tree.Image != nil && p.userFromEnv() == "" && !p.user.known && !p.tree.Stat("/etc/passwd").Assumed {
		offer("USER", strconv.FormatUint(uint64(p.user.uid), 10))
	}
	if p.inductorMustMove() {
		offer(inductorVariable, p.inductorCache())
	}
}

// inductorMustMove reports whether TorchInductor cannot keep its code in the
// temporary directory. Where we provide one it stays, since an entry point may
// yet point TMPDIR at a volume, and our variable would send those writes to memory.
func (p *Planner) inductorMustMove() bool {
	if p.tree.Image == nil {
		m, _ := p.tree.Bundle.MountAt(path.Clean(cmp.Or(p.tree.Getenv("TMPDIR"), "/tmp")))
		return path.IsAbs(p.cacheHome()) && (slices.Contains(m.Options, "ro") || slices.Contains(m.Options, "noexec"))
	}
	if dir := p.ownTempDir(); dir != "" {
		return p.tree.Stat(dir).NoExec
	}
	_, provided := p.provideTempDir()
	return p.tree.ReadOnlyRoot() && (p.request.CacheAll || !provided)
}

func (p *Planner) inductorCache() string { return p.cacheHome() + "/torchinductor" }
