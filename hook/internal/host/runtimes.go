package host

import (
	"fmt"
	"hash/fnv"
	"math"
	"slices"

	"github.com/gpuhook/gpuhook/hook/internal/settings"
)

// Runtimes returns [runtime] programs, for a shim that is about to run one.
//
// Only the runtime that created a container can find it again. So the list is
// remembered until the next boot, and while the settings are broken the last
// good one is returned. On a host where broken settings would give the default
// list anyway, nothing is written.
func (h *Host) Runtimes() []string {
	dir := h.discovery
	dir.TTL = math.MaxInt64
	// Two engines on one host may give their shims different settings.
	source := h.ConfigFile + "\x00" + h.ToolkitConfigFile
	sum := fnv.New32a()
	sum.Write([]byte(source))
	name := fmt.Sprintf("runtimes-%08x", sum.Sum32())

	var last []string
	s := &h.Settings
	known := dir.Load(name, source, &last)
	if known && (h.SettingsError != nil || slices.Equal(last, s.Runtime.Programs)) {
		return last
	}
	// Were our file to break, the toolkit's could take over with another list.
	layered := s.File != "" && (s.ToolkitFile != "" || s.Toolkit.Config != "")
	if known || layered || !slices.Equal(s.Runtime.Programs, settings.Defaults().Runtime.Programs) {
		// If this fails, what is valid in a broken file can still name the runtime.
		_ = dir.Store(name, source, s.Runtime.Programs)
	}
	return s.Runtime.Programs
}
