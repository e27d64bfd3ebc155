package engines

import (
	"maps"
	"slices"
	"strings"

	"github.com/gpuhook/gpuhook/cmd/gpuhook/internal/engines/internal/document"
)

// layer is one of the files that an engine reads, and where it keeps runtimes.
type layer struct {
	*draft
	section    key  // the table that holds all of the below
	runtimes   key  // the table of runtimes, by name
	defaultKey key  // the default runtime's name
	program    key  // below a runtime: its program
	ignored    bool // the engine drops this file's section
}

// layers is an engine's files, in the order it reads them.
type layers []layer

func (p *plan) layers(s site) (layers, error) {
	switch s.engine {
	case Docker:
		d, err := p.open(s.config, document.JSON)
		return layers{{draft: d, runtimes: key{"runtimes"}, defaultKey: key{"default-runtime"}, program: key{"path"}}}, err
	case Containerd:
		c, err := p.readContainerd(s.config)
		return c.layers, err
	}
	var files layers
	for _, path := range p.host.dropInFiles(s) {
		d, err := p.open(path, document.TOML)
		if err != nil {
			return nil, err
		}
		files = append(files, dropInLayer(s.engine, d))
	}
	return files, nil
}

// programOf returns the program in a runtime's entry. Podman's entry is a
// list of places, of which it takes the first that exists.
func (l layer) programOf(entry any) string {
	program := document.Lookup(entry, l.program)
	if places := stringsOf(program); len(places) > 0 {
		return places[max(slices.IndexFunc(places, installed), 0)]
	}
	path, _ := program.(string)
	return path
}

func (l layer) entries() table {
	entries, _ := l.Get(l.runtimes).(table)
	return entries
}

func (ls layers) inForce() layers {
	return slices.DeleteFunc(slices.Clone(ls), func(l layer) bool { return l.ignored })
}

// entries returns the runtimes of all layers, merged key by key.
func (ls layers) entries() table {
	all := table{}
	for _, l := range ls.inForce() {
		all = merge(all, l.entries())
	}
	return all
}

// defaultRuntime returns the default runtime and the index of the layer that names it, or -1.
func (ls layers) defaultRuntime() (string, int) {
	for i, l := range slices.Backward(ls) {
		if name := l.text(l.defaultKey); name != "" && !l.ignored {
			return name, i
		}
	}
	return "", -1
}

// model returns a copy of the entry that a new runtime should resemble: the
// default runtime's, else runc's, else crun's, else any that suits.
func (ls layers) model(forName string, suits func(name string, entry table) bool) table {
	entries := ls.entries()
	current, _ := ls.defaultRuntime()
	for _, name := range append([]string{current, "runc", "crun"}, slices.Sorted(maps.Keys(entries))...) {
		if entry, ok := entries[name].(table); ok && name != forName && suits(name, entry) {
			return maps.Clone(entry)
		}
	}
	return table{}
}

// merge returns base overlaid with over, and changes neither.
func merge(base, over table) table {
	merged := table{}
	maps.Copy(merged, base)
	for name, value := range over {
		if below, ok := value.(table); ok {
			old, _ := merged[name].(table)
			value = merge(old, below)
		}
		merged[name] = value
	}
	return merged
}

func stringsOf(value any) []string {
	list, _ := value.([]any)
	var found []string
	for _, element := range list {
		if s, ok := element.(string); ok {
			found = append(found, s)
		}
	}
	return found
}

// isRuncShim reports whether a runtime type names containerd's shim for runc and its kin.
func isRuncShim(runtimeType string) bool {
	return strings.HasPrefix(runtimeType, "io.containerd.runc.")
}
