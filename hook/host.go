// Package hook decides what a container gets from the host's NVIDIA driver,
// and gives it that.
//
// An entry point that can still change the spec (the shim, a Go program, an NRI
// plugin) calls [Host.Edits], which adds device nodes and registers the hook. The
// hook calls [Host.Prepare], which does all the rest, and needs no other entry
// point. [Host.Diagnose] shows what both would do, [Host.Inspect] what a running
// container has, and [Host.Survey] what the host has.
//
// The package is a facade. It passes facts from the host to one planner, and the plan
// on to the applier; docs/architecture.md describes those. Names whose comment says
// that they are exported for gpuhook's own commands are of little use to other programs.
package hook

import (
	"github.com/gpuhook/gpuhook/hook/internal/cachestore"
	"github.com/gpuhook/gpuhook/hook/internal/host"
	"github.com/gpuhook/gpuhook/hook/internal/settings"
	"github.com/gpuhook/gpuhook/nvml"
	"github.com/gpuhook/gpuhook/spec"
)

// Options says how to load a Host. The zero value suits a program that is
// installed beside gpuhook's own.
type Options struct {
	// ConfigFile replaces the usual places of the settings, and must exist.
	ConfigFile string
	// ToolkitConfigFile replaces the usual places of the settings of NVIDIA's toolkit.
	ToolkitConfigFile string
	// ProgramDir holds gpuhook-prestart and gpuhook-nvml.
	ProgramDir string
	// Stage is set by a hook. At CreateContainer the environment may be the
	// image's, so nothing is taken from it.
	Stage spec.Stage
}

// Host is this machine, as its settings describe it. Its methods may be called
// from several goroutines.
type Host struct {
	Settings settings.Settings
	// SettingsError is why the settings could not be read whole. It refuses
	// every request for a GPU, and nothing else.
	SettingsError error

	loaded host.Host
}

// Load reads the settings. It cannot fail, so that a broken file never stops a
// container that asks for nothing: see SettingsError.
func Load(options Options) *Host {
	loaded := host.Load(host.Options(options))
	return &Host{Settings: loaded.Settings, SettingsError: loaded.SettingsError, loaded: loaded}
}

// machine returns the host with the settings as they are now, since a caller may change them.
func (h *Host) machine() *host.Host {
	m := h.loaded
	m.Settings, m.SettingsError = h.Settings, h.SettingsError
	return &m
}

// Inventory asks NVML for the host's GPUs. It does not use the discovery cache.
func (h *Host) Inventory() (*nvml.Inventory, error) {
	_, inventory, err := h.machine().Inventory()
	return inventory, err
}

// Warm renews the discovery cache once three quarters of its time have passed, so that
// a program which calls it often enough spares every start the wait for NVML. It loads no module.
func (h *Host) Warm() error { return h.machine().Warm() }

// Survey is the state of the host's driver. It is exported for gpuhook's own commands.
type Survey = host.Survey

// Survey finds the driver as a start would, and asks NVML afresh. It changes
// nothing. It fails only if no driver can be used, with [nvml.ErrMismatch] if a
// library that CUDA or the default capabilities need is not of the module's version.
// It is exported for gpuhook's own commands.
func (h *Host) Survey() (*Survey, error) { return h.machine().Survey() }

// Program returns the path of one of gpuhook's programs. It is exported for gpuhook's own commands.
func (h *Host) Program(name string) (string, error) { return h.machine().Program(name) }

// Headers returns the host's nvtx3 directory, and why containers get that one. It is exported for gpuhook's own commands.
func (h *Host) Headers() (dir, reason string, err error) { return h.machine().Headers() }

// Runtimes returns [runtime] programs, for a shim that is about to run one. While the settings are
// broken, it returns the last good list of this boot. It is exported for gpuhook's own commands.
func (h *Host) Runtimes() []string { return h.machine().Runtimes() }

// SharedCache is a compile cache that outlives its containers.
type SharedCache = cachestore.Cache

// CacheStore returns the directory of the shared caches. A rootless user has one of
// their own. It is exported for gpuhook's own commands.
func (h *Host) CacheStore() (cachestore.Store, error) { return h.machine().CacheStore() }
