package engines

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gpuhook/gpuhook/cmd/gpuhook/internal/engines/internal/document"
)

// Podman and CRI-O are configured alike: a drop-in file names the runtime and
// the directories of hook files, and a hook file runs gpuhook-prestart.

const hookFileName = "gpuhook.json"

// base returns the directory that holds the engine's main file and its directory of drop-ins.
func (s site) base() string {
	dir := filepath.Dir(s.config)
	if strings.HasSuffix(dir, ".conf.d") {
		return filepath.Dir(dir)
	}
	return dir
}

// hookFile lies near the settings: for both engines' usual files, in /etc/containers/oci/hooks.d.
func (s site) hookFile() string {
	base := s.base()
	if s.engine == CRIO && filepath.Base(base) == "crio" {
		base = filepath.Join(filepath.Dir(base), "containers")
	}
	return filepath.Join(base, "oci/hooks.d", hookFileName)
}

// dropInFiles lists the files that the engine reads along with s.config, in order.
func (h Host) dropInFiles(s site) []string {
	main, suffix, bases := "crio.conf", "", []string{s.base()}
	var files []string
	if s.engine == Podman {
		main, suffix = "containers.conf", ".conf"
		system := filepath.Join(h.Etc, "containers")
		if h.UserConfig != "" && s.base() == filepath.Join(h.UserConfig, "containers") {
			bases = []string{system, s.base()}
		}
		if bases[0] == system {
			files = []string{filepath.Join(h.Share, "containers", main)}
		}
	}
	for _, base := range bases {
		dir := filepath.Join(base, main+".d")
		var dropIns []string
		entries, _ := os.ReadDir(dir) // it need not exist
		for _, entry := range entries {
			if name := entry.Name(); !entry.IsDir() && !strings.HasPrefix(name, ".") && strings.HasSuffix(name, suffix) {
				dropIns = append(dropIns, filepath.Join(dir, name))
			}
		}
		if filepath.Dir(s.config) == dir && !slices.Contains(dropIns, s.config) {
			dropIns = append(dropIns, s.config)
		}
		slices.Sort(dropIns)
		files = append(append(files, filepath.Join(base, main)), dropIns...)
	}
	if !slices.Contains(files, s.config) {
		files = append(files, s.config)
	}
	return files
}

func dropInLayer(engine Engine, d *draft) layer {
	if engine == Podman {
		return layer{draft: d, section: key{"engine"}, runtimes: key{"engine", "runtimes"}, defaultKey: key{"engine", "runtime"}}
	}
	section := key{"crio", "runtime"}
	return layer{
		draft: d, section: section, program: key{"runtime_path"},
		runtimes: section.Child("runtimes"), defaultKey: section.Child("default_runtime"),
	}
}

func (l layer) hooksKey() key { return l.section.Child("hooks_dir") }

// hookDirs returns the directories that the files name for hooks, and whether any file names
// them. If none does, it returns the directory that the engines use by default.
func (h Host) hookDirs(ls layers) (dirs []string, named bool) {
	for _, l := range ls {
		list, ok := l.Get(l.hooksKey()).([]any)
		if !ok {
			continue
		}
		// From Podman 4.8, {append = true} in a list extends the earlier list.
		if !slices.ContainsFunc(list, func(v any) bool { return document.Lookup(v, key{"append"}) == true }) {
			dirs = nil
		}
		dirs, named = append(dirs, stringsOf(list)...), true
	}
	if !named {
		dirs = []string{filepath.Join(h.Share, "containers/oci/hooks.d")}
	}
	return dirs, named
}

func (p *plan) configureWithHook(who owner, req Request) error {
	s := site{req.Engine, cmp.Or(req.DropIn, req.Config)}
	files, err := p.layers(s)
	if err != nil {
		return err
	}
	d, err := p.open(s.config, document.TOML)
	if err != nil {
		return err
	}
	at := slices.IndexFunc(files, func(l layer) bool { return l.draft == d })
	target := files[at]
	if !req.NoHook {
		if err := p.activateHook(who, s.hookFile()); err != nil {
			return err
		}
		p.listHookDir(who, files[:at+1], filepath.Dir(s.hookFile()))
	}
	if req.SetAsDefault {
		target.set(who, target.defaultKey, req.Name)
	}
	if req.Engine == Podman {
		target.set(who, target.runtimes.Child(req.Name), []string{req.Program})
	} else {
		target.register(who, req, p.crioEntry(files, req))
	}

	if dirs, _ := p.host.hookDirs(files); !req.NoHook && !containsDir(dirs, filepath.Dir(s.hookFile())) {
		p.warnf("a file read after %s sets hooks_dir; add %s to it", s.config, filepath.Dir(s.hookFile()))
	}
	if name, i := files.defaultRuntime(); req.SetAsDefault && name != req.Name && i >= 0 {
		p.warnf("%s is read later, and makes %s the default runtime instead", files[i].path, name)
	}
	return nil
}

func (p *plan) activateHook(who owner, path string) error {
	program, err := findProgram(filepath.Join(p.host.BinDir, hookProgram))
	if err != nil {
		return err
	}
	d, err := p.open(path, document.JSON)
	if err != nil {
		return err
	}
	d.set(who, key{"version"}, "1.0.0")
	d.set(who, key{"hook"}, table{
		"path": program,
		"args": []string{hookProgram, "createRuntime"},
		// With no environment, a hook inherits the runtime's.
		"env": []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"},
	})
	d.set(who, key{"when"}, table{"always": true}) // a hook file cannot match on the environment
	d.set(who, key{"stages"}, []string{"createRuntime"})
	return nil
}

// listHookDir makes the last of files name dir as a directory of hooks. By
// default neither Podman, even as root, nor CRI-O looks in /etc. A list replaces
// the earlier one, so ours repeats the directories in use.
func (p *plan) listHookDir(who owner, files layers, dir string) {
	target := files[len(files)-1]
	dirs, named := p.host.hookDirs(files)
	if containsDir(dirs, dir) && named {
		target.share(who, target.hooksKey())
		return
	}
	target.set(who, target.hooksKey(), append(dirs, dir))
}

func containsDir(dirs []string, dir string) bool {
	return slices.ContainsFunc(dirs, func(d string) bool { return filepath.Clean(d) == dir })
}

// crioEntry returns a handler like the one in use (its conmon, its allowed annotations), with our program.
func (p *plan) crioEntry(files layers, req Request) table {
	entry := files.model(req.Name, func(_ string, entry table) bool {
		return entry["runtime_type"] != "vm" && entry["inherit_default_runtime"] != true
	})
	p.warnOfOtherRuntime(files[0].programOf(entry))
	return merge(entry, table{
		"runtime_path": req.Program,
		"runtime_type": cmp.Or(entry["runtime_type"], any("oci")),
		"runtime_root": "/run/crio-" + req.Name, // runc and crun cannot share one
	})
}
