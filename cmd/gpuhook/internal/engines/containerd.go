package engines

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gpuhook/gpuhook/cmd/gpuhook/internal/engines/internal/document"
)

// The plugin that holds the CRI runtimes, by config version.
const (
	criVersion1 = "cri"
	criVersion2 = "io.containerd.grpc.v1.cri"
	criVersion3 = "io.containerd.cri.v1.runtime" // also in version 4

	newestConfigVersion = 4
	runcShim            = "io.containerd.runc.v2"
)

func criPlugin(version int64) string {
	return []string{criVersion1, criVersion2, criVersion3}[min(version, 3)-1]
}

// containerdFiles is a config.toml and its imports.
type containerdFiles struct {
	layers
	major   int   // of the installed containerd; 0 if there is none
	version int64 // of the main file
	merges  bool  // an import is merged key by key, rather than replacing a plugin's section
}

// askContainerd returns what the containerd on PATH prints, or nothing.
func askContainerd(args ...string) []byte {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	cmd := exec.CommandContext(ctx, "containerd", args...)
	cmd.Dir, cmd.WaitDelay = "/", time.Second // where its service runs
	out, _ := cmd.Output()
	return out
}

// installedContainerd returns the major version of the containerd on PATH, or 0.
func installedContainerd() int {
	var major int
	if fields := strings.Fields(string(askContainerd("--version"))); len(fields) >= 3 { // containerd MODULE v1.7.24 COMMIT
		_, _ = fmt.Sscanf(strings.TrimPrefix(fields[2], "v"), "%d.", &major)
	}
	return major
}

// loadedByContainerd1 drops the files that containerd 1 says it does not load.
// Some releases look for a relative pattern in their working directory.
func loadedByContainerd1(config string, files []string) []string {
	dump, err := document.Parse(document.TOML, askContainerd("--config", config, "config", "dump"))
	loaded := stringsOf(dump.Get(key{"imports"}))
	if err != nil || !slices.Contains(loaded, config) {
		return files
	}
	return slices.DeleteFunc(files, func(file string) bool { return !slices.Contains(loaded, file) })
}

// configVersion returns the version that a file states, or 0.
func configVersion(d *draft) (int64, error) {
	stated := d.Get(key{"version"})
	version, ok := stated.(int64)
	if stated != nil && (!ok || version < 0 || version > newestConfigVersion) {
		return 0, fmt.Errorf("%s: line %d: version %s: gpuhook knows containerd's config versions 1 to %d, written without quotes",
			d.path, d.Line(key{"version"}), d.Literal(key{"version"}), newestConfigVersion)
	}
	return version, nil
}

func containerdLayer(d *draft, plugin string) layer {
	section := key{"plugins", plugin}
	return layer{
		draft: d, section: section, program: key{"options", "BinaryName"},
		runtimes: section.Child("containerd", "runtimes"), defaultKey: section.Child("containerd", "default_runtime_name"),
	}
}

// readContainerd reads config and its imports, breadth first as containerd does.
func (p *plan) readContainerd(config string) (containerdFiles, error) {
	c := containerdFiles{major: installedContainerd()}
	for pending := []string{config}; len(pending) > 0; pending = pending[1:] {
		d, err := p.open(pending[0], document.TOML)
		if err != nil {
			return c, err
		}
		if slices.ContainsFunc(c.layers, func(l layer) bool { return l.draft == d }) {
			continue
		}
		version, err := configVersion(d)
		if err != nil {
			return c, err
		}
		if len(c.layers) == 0 {
			c.version = c.mainVersion(d, version)
			c.merges = c.major >= 2 || c.version >= 3
			version = c.version
		}
		c.layers = append(c.layers, containerdLayer(d, c.pluginIn(d, version)))
		for _, pattern := range stringsOf(d.Get(key{"imports"})) {
			matches := []string{importPath(pending[0], pattern)}
			if strings.Contains(pattern, "*") {
				matches, _ = filepath.Glob(matches[0]) // containerd itself reports a bad pattern
				if c.major == 1 && !filepath.IsAbs(pattern) {
					matches = loadedByContainerd1(config, matches)
				}
			}
			pending = append(pending, matches...)
		}
	}
	if !c.merges {
		last := c.lastWithSection()
		for i := range c.layers {
			c.layers[i].ignored = i != last
		}
	}
	return c, nil
}

// mainVersion is the version to write in. A file that states none is version
// 1, unless it sets nothing and we are free to choose.
func (c containerdFiles) mainVersion(d *draft, stated int64) int64 {
	switch {
	case stated > 0:
		return stated
	case !document.Equal(d.Get(nil), nil):
		return 1
	case c.major >= 2:
		return 3
	}
	return 2 // every containerd since 1.3 reads it
}

// pluginIn returns the CRI plugin's name in one file. containerd 1 reads all
// files by the main file's version; containerd 2 migrates each by its own.
func (c containerdFiles) pluginIn(d *draft, version int64) string {
	if !c.merges {
		return criPlugin(c.version)
	}
	for v := max(version, 1); v <= 3; v++ {
		if d.Get(key{"plugins", criPlugin(v)}) != nil {
			return criPlugin(v)
		}
	}
	if version == 0 {
		version = c.version
	}
	return criPlugin(version)
}

// importPath makes a name or pattern that the file at parent imports absolute.
func importPath(parent, pattern string) string {
	if filepath.IsAbs(pattern) {
		return filepath.Clean(pattern)
	}
	return filepath.Join(filepath.Dir(parent), pattern)
}

// lastWithSection returns the last file that configures the CRI plugin, else the main one.
func (c containerdFiles) lastWithSection() int {
	for i, l := range slices.Backward(c.layers) {
		if l.Get(l.section) != nil {
			return i
		}
	}
	return 0
}

// criDisabled returns the file that turns the CRI plugin off, if one does.
func (ls layers) criDisabled() string {
	for _, l := range ls {
		for _, plugin := range stringsOf(l.Get(key{"disabled_plugins"})) {
			if plugin == criVersion1 || plugin == criVersion2 || plugin == criVersion3 {
				return l.path
			}
		}
	}
	return ""
}
