package engines

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
)

const toolkitRuntime = "nvidia-container-runtime"

// RetireToolkitNames readies the engines for our nvidia-container-runtime to go
// while gpuhook stays. It undoes what our nvidia-ctk added. Any other entry for
// that program is not ours to remove, and may be the default, so it gets the
// program's own name. Errors are as for Unconfigure.
func (h Host) RetireToolkitNames() (Report, error) {
	return h.run(false, func(p *plan) error {
		p.undoEverywhere(toolkitRuntime, func(s site) error {
			if err := p.unconfigure(s, Removal{Name: "nvidia", recordedOnly: true}); err != nil {
				return err
			}
			return p.repoint(s)
		})
		return nil
	})
}

func (p *plan) repoint(s site) error {
	files, err := p.layers(s)
	if err != nil {
		return err
	}
	ours := filepath.Join(p.host.BinDir, runtimeProgram)
	for _, l := range files {
		for _, name := range slices.Sorted(maps.Keys(l.entries())) {
			k := l.runtimes.Child(name).Child(l.program...)
			var value any = ours
			if places := stringsOf(l.Get(k)); slices.ContainsFunc(places, p.host.isOurToolkitRuntime) {
				value = append([]string{ours}, slices.DeleteFunc(places, p.host.isOurToolkitRuntime)...)
			} else if !p.host.isOurToolkitRuntime(l.text(k)) {
				continue
			}
			l.check(l.Set(k, value))
			l.leaveRecord()
			l.saved = true
			p.advise(fmt.Sprintf("The runtime %s of %s now runs %s in place of %s.", name, s.engine, ours, toolkitRuntime))
		}
	}
	return nil
}

// isOurToolkitRuntime reports whether program is the nvidia-container-runtime
// beside our programs, and not a copy elsewhere such as the GPU Operator's.
func (h Host) isOurToolkitRuntime(program string) bool {
	if filepath.Base(program) != toolkitRuntime {
		return false
	}
	if found, err := findProgram(program); err == nil {
		program = found
	}
	dir, _ := filepath.EvalSymlinks(filepath.Dir(program)) // /bin may be /usr/bin
	return program == toolkitRuntime || dir == h.BinDir
}
