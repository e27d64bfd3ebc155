package engines

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/gpuhook/gpuhook/cmd/gpuhook/internal/engines/internal/document"
)

func (p *plan) configureContainerd(who owner, req Request) error {
	c, err := p.readContainerd(req.Config)
	if err != nil {
		return err
	}
	if err := p.checkContainerd(c, req); err != nil {
		return err
	}
	if main := c.layers[0]; c.version > 1 && main.Get(key{"version"}) == nil {
		main.support(key{"plugins"}, key{"version"}, c.version)
	}
	at, err := p.containerdTarget(&c, who, req)
	if err != nil {
		return err
	}
	target := c.layers[at]
	entry := p.containerdEntry(c, req)
	// containerd 1 drops its built-in runc handler as soon as a file has a table of runtimes.
	if c.version < 3 && len(c.entries()) == 0 {
		target.support(target.runtimes, target.runtimes.Child("runc", "runtime_type"), runcShim)
	}
	target.register(who, req, entry)
	ours := target.runtimes.Child(req.Name)
	if target.Get(ours.Child("runtime_type")) == nil {
		target.set(who, ours.Child("runtime_type"), runcShim)
	}
	// Pods crash-loop under a handler whose cgroup driver is not the kubelet's.
	if systemd := (key{"options", "SystemdCgroup"}); document.Lookup(entry, systemd) == true {
		target.set(who, ours.Child(systemd...), true)
	}
	if req.SetAsDefault {
		_, named := c.defaultRuntime()
		l := c.layers[max(at, named)] // a later file would overrule an earlier one
		l.set(who, l.defaultKey, req.Name)
	}
	if req.EnableCDI {
		target.set(who, target.section.Child("enable_cdi"), true)
	}
	if !req.SetAsDefault {
		p.advise(fmt.Sprintf("Pods then select it through a RuntimeClass with \"handler: %s\".", req.Name))
	}
	return nil
}

// checkContainerd refuses files that we would misread, and warns where our entry will have no effect.
func (p *plan) checkContainerd(c containerdFiles, req Request) error {
	main := c.layers[0]
	for version := int64(2); version <= 3 && c.version == 1; version++ {
		if main.Get(key{"plugins", criPlugin(version)}) != nil {
			return fmt.Errorf("%s: it names plugins as config version %d does, but is read as version 1; make \"version = %[2]d\" its first line",
				req.Config, version)
		}
	}
	if shim, _ := document.Lookup(c.entries(), key{req.Name, "runtime_type"}).(string); shim != "" && !isRuncShim(shim) {
		return fmt.Errorf("%s: runtime %s has the type %s, which cannot run %s; remove or rename it", req.Config, req.Name, shim, req.Program)
	}
	for _, l := range c.inForce() {
		for name := range l.entries() {
			k := l.runtimes.Child(name, "options", "SystemdCgroup")
			if _, ok := l.Get(k).(bool); !ok && l.Get(k) != nil {
				return fmt.Errorf("%s: line %d: SystemdCgroup must be true or false, without quotes", l.path, l.Line(k))
			}
		}
	}
	if c.major == 1 && c.version >= 3 {
		p.warnf("%s is config version %d, which the containerd 1 on PATH cannot use", req.Config, c.version)
	}
	if c.major >= 2 && main.HasBOM() {
		p.warnf("%s starts with a byte order mark, which containerd 2 refuses; save it without one", req.Config)
	}
	if file := c.criDisabled(); file != "" {
		p.warnf("%s lists the CRI plugin in disabled_plugins, and only that plugin reads the runtime. For Kubernetes, "+
			"take it off that list. For Docker, run \"gpuhook configure docker\". For ctr, pass --runc-binary %s", file, req.Program)
	}
	return nil
}

// containerdTarget returns the index of the file that gets the runtime.
func (p *plan) containerdTarget(c *containerdFiles, who owner, req Request) (int, error) {
	if !c.merges {
		at := c.lastWithSection()
		if at > 0 || req.DropIn != "" {
			p.advise(fmt.Sprintf("The runtime is in %s, since containerd 1 takes all CRI settings from one file.", c.layers[at].path))
		}
		return at, nil
	}
	at := 0
	if req.DropIn != "" {
		d, err := p.open(req.DropIn, document.TOML)
		if err != nil {
			return 0, err
		}
		if at = slices.IndexFunc(c.layers, func(l layer) bool { return l.draft == d }); at < 0 {
			version, err := configVersion(d)
			if err != nil {
				return 0, err
			}
			at, c.layers = len(c.layers), append(c.layers, containerdLayer(d, c.pluginIn(d, version)))
		}
		if document.Equal(d.Get(nil), nil) {
			d.support(key{"plugins"}, key{"version"}, c.version)
		}
		if at > 0 {
			c.importDropIn(who, req)
		}
	}
	for i, l := range c.layers { // an entry of this name in a later file would overrule ours
		if i > at && l.entries()[req.Name] != nil {
			at = i
		}
	}
	return at, nil
}

// importDropIn makes the main file import the drop-in. It uses a pattern,
// because containerd refuses to start when a file imported by name is gone.
func (c containerdFiles) importDropIn(who owner, req Request) {
	main, imports := c.layers[0], key{"imports"}
	for _, pattern := range stringsOf(main.Get(imports)) {
		if matches, _ := filepath.Match(importPath(req.Config, pattern), req.DropIn); matches {
			main.share(who, imports)
			return
		}
	}
	pattern := filepath.Join(filepath.Dir(req.DropIn), "*"+filepath.Ext(req.DropIn))
	if others, _ := filepath.Glob(pattern); len(others) > 0 {
		pattern = filepath.Join(filepath.Dir(req.DropIn), "*"+filepath.Base(req.DropIn)) // do not switch those on too
	}
	main.set(who, imports, append(stringsOf(main.Get(imports)), pattern))
}

// containerdEntry returns a handler like the one in use, with our program.
func (p *plan) containerdEntry(c containerdFiles, req Request) table {
	entry := c.model(req.Name, func(name string, entry table) bool {
		shim, _ := entry["runtime_type"].(string)
		return isRuncShim(shim) || shim == "" && name == "runc"
	})
	p.warnOfOtherRuntime(c.layers[0].programOf(entry))
	options := table{"BinaryName": req.Program}
	for _, l := range c.inForce() {
		if l.Get(l.section.Child("systemd_cgroup")) == true { // the old spelling
			options["SystemdCgroup"] = true
		}
	}
	return merge(entry, table{"runtime_type": runcShim, "options": options})
}
