package engines

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gpuhook/gpuhook/cmd/gpuhook/internal/engines/internal/document"
	"github.com/gpuhook/gpuhook/internal/hostfile"
)

// Status is what an engine's files say. The running engine may not have loaded them.
type Status struct {
	Files       []string // that exist, in the order the engine reads them
	Runtimes    []Entry  // by name
	Hooks       []Entry  // the hook files of Podman and CRI-O that can match a container
	Default     string   // empty: the engine's built-in default
	CRIDisabled bool     // containerd then ignores Runtimes
}

// Entry is a runtime or a hook file.
type Entry struct {
	Name    string
	File    string
	Program string // as written; empty where the engine's default applies
	Ours    bool   // it runs gpuhook, also under one of the toolkit's names
	Toolkit bool   // it names a program of NVIDIA's toolkit, and that is not ours
	Missing bool   // the program is not there; a bare name is looked up on the caller's PATH
}

// Registered reports whether a runtime or a hook runs gpuhook.
func (s Status) Registered() bool {
	return slices.ContainsFunc(slices.Concat(s.Runtimes, s.Hooks), func(e Entry) bool { return e.Ours })
}

// IsDefault reports whether the default runtime runs gpuhook.
func (s Status) IsDefault() bool {
	return slices.ContainsFunc(s.Runtimes, func(e Entry) bool { return e.Ours && e.Name == s.Default })
}

// Inspect reads an engine's files and changes nothing. An empty config means
// ConfigFile, which for a plain user is the rootless engine's: clear
// Host.UserConfig to see the system's.
func (h Host) Inspect(engine Engine, config string) (Status, error) {
	s, err := h.site(engine, config)
	if err != nil {
		return Status{}, err
	}
	p := &plan{host: h}
	files, err := p.layers(s)
	if err != nil {
		return Status{}, err
	}
	var status Status
	status.Default, _ = files.defaultRuntime()
	definedIn := map[string]string{}
	for _, l := range files {
		if l.before != nil {
			status.Files = append(status.Files, l.path)
		}
		for name := range l.entries() {
			if !l.ignored {
				definedIn[name] = l.path
			}
		}
	}
	entries := files.entries()
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		status.Runtimes = append(status.Runtimes, h.classify(name, definedIn[name], files[0].programOf(entries[name])))
	}
	switch s.engine {
	case Containerd:
		status.CRIDisabled = files.criDisabled() != ""
	case Podman, CRIO:
		status.Hooks, err = p.hooks(files)
	}
	return status, err
}

// hooks reads the directories of hook files. A file masks any of its name in an earlier directory.
func (p *plan) hooks(files layers) ([]Entry, error) {
	dirs, _ := p.host.hookDirs(files)
	paths := map[string]string{}
	for _, dir := range dirs {
		entries, _ := os.ReadDir(dir) // it need not exist
		for _, entry := range entries {
			if strings.HasSuffix(entry.Name(), ".json") {
				paths[entry.Name()] = filepath.Join(dir, entry.Name())
			}
		}
	}
	var hooks []Entry
	for _, name := range slices.Sorted(maps.Keys(paths)) {
		d, err := p.open(paths[name], document.JSON)
		if err != nil {
			return nil, err
		}
		if program := d.text(key{"hook", "path"}); program != "" && d.Get(key{"when", "always"}) != false {
			hooks = append(hooks, p.host.classify(name, paths[name], program))
		}
	}
	return hooks, nil
}

func (h Host) classify(name, file, program string) Entry {
	entry := Entry{Name: name, File: file, Program: program}
	if program == "" {
		return entry
	}
	path, err := findProgram(program)
	entry.Missing = err != nil
	resolved, _ := filepath.EvalSymlinks(path)
	for _, ours := range []string{runtimeProgram, hookProgram} {
		entry.Ours = entry.Ours || filepath.Base(program) == ours || filepath.Base(resolved) == ours || hostfile.Same(path, filepath.Join(h.BinDir, ours))
	}
	entry.Toolkit = !entry.Ours && isToolkit(program)
	return entry
}

func isToolkit(program string) bool {
	base := filepath.Base(program)
	return strings.HasPrefix(base, "nvidia-container-") || base == "nvidia-ctk" || base == "nvidia-cdi-hook"
}
