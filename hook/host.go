// Package hook decides what a container gets from the host's NVIDIA driver,
// and gives it that.
//
// There is one planner and one applier. A door that can still change the spec
// (the shim, a Go program, an NRI plugin) calls [Host.Edits], which adds device
// nodes and registers the hook. The hook calls [Host.Prepare], which does all
// the rest, and needs no other door. [Host.Diagnose] shows what both would do,
// [Host.Inspect] what a running container has, and [Host.Survey] what the host has.
// [Host.CDI] describes the devices for our CDI spec, and [Host.Serve] does the
// work of the hooks in someone else's.
package hook

import (
	"cmp"
	"errors"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/gpuhook/gpuhook/hook/internal/driver"
	"github.com/gpuhook/gpuhook/hook/internal/settings"
	"github.com/gpuhook/gpuhook/nvml"
	"github.com/gpuhook/gpuhook/nvml/memo"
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

	options Options
	// rootless is set for a plain user, and for root in a user namespace.
	rootless bool
	// session holds the variables that tell a rootless hook where its files are.
	session []string
	state   memo.Dir
}

const systemSettings = "/etc/gpuhook/config.toml"

// Load reads the settings. It cannot fail, so that a broken file never stops a
// container that asks for nothing: see SettingsError.
func Load(options Options) *Host {
	h := &Host{options: options}
	ours := []string{systemSettings}
	toolkit := []string{"/etc/nvidia-container-runtime/config.toml"}
	h.state.Path = "/run/gpuhook"
	inside := options.Stage == spec.CreateContainer

	if uid, rootless := outerUID(); rootless {
		h.rootless = true
		runtimeDir := "/run/user/" + strconv.Itoa(uid)
		if !inside {
			runtimeDir = cmp.Or(absoluteEnv("XDG_RUNTIME_DIR"), runtimeDir)
			h.session = []string{"XDG_RUNTIME_DIR=" + runtimeDir}
			if dir := userConfigDir(uid); dir != "" {
				ours = slices.Insert(ours, 0, dir+"/gpuhook/config.toml")
				toolkit = slices.Insert(toolkit, 0, dir+"/nvidia-container-runtime/config.toml")
				h.session = append(h.session, "XDG_CONFIG_HOME="+dir)
			}
			if dir := absoluteEnv("XDG_DATA_HOME"); dir != "" {
				h.session = append(h.session, "XDG_DATA_HOME="+dir)
			}
		}
		h.state.Path = runtimeDir + "/gpuhook"
	}
	if options.ConfigFile != "" {
		ours = []string{options.ConfigFile}
	}
	if options.ToolkitConfigFile != "" {
		toolkit = []string{options.ToolkitConfigFile}
	}
	h.Settings, h.SettingsError = settings.Load(ours, toolkit)
	if h.SettingsError == nil && options.ConfigFile != "" && h.Settings.File == "" {
		h.SettingsError = errors.New("read settings " + options.ConfigFile + ": no such file")
	}
	// What is seen from inside a container may be less than the host has.
	h.state.TTL, h.state.ReadOnly = h.Settings.NVML.Remember.Duration, inside
	return h
}

func absoluteEnv(key string) string {
	if value := os.Getenv(key); filepath.IsAbs(value) {
		return value
	}
	return ""
}

func userConfigDir(uid int) string {
	if dir := absoluteEnv("XDG_CONFIG_HOME"); dir != "" {
		return dir
	}
	home := absoluteEnv("HOME")
	// A hooks.d entry has a fixed environment, with no HOME.
	if home == "" {
		account, err := user.LookupId(strconv.Itoa(uid))
		if err != nil {
			return ""
		}
		home = account.HomeDir
	}
	return filepath.Join(home, ".config")
}

// Program returns the path of one of gpuhook's programs.
func (h *Host) Program(name string) (string, error) {
	if h.options.ProgramDir != "" {
		return filepath.Abs(filepath.Join(h.options.ProgramDir, name))
	}
	self, err := os.Executable()
	return filepath.Join(filepath.Dir(self), name), err
}

func (h *Host) driverHost(dryRun bool) driver.Host {
	s := &h.Settings.Driver
	return driver.Host{
		Root: s.Root, DevRoot: s.DeviceRoot, LibraryDirs: s.LibraryDirs, Extra: s.Extra,
		LoadModules: s.LoadModules && !dryRun, KeepIMEXChannels: !s.CreateIMEXChannels, Memo: h.memo(dryRun),
	}
}

func (h *Host) memo(dryRun bool) memo.Dir {
	dir := h.state
	dir.ReadOnly = dir.ReadOnly || dryRun
	return dir
}

func (h *Host) probe(d *driver.Driver) (nvml.Probe, error) {
	program, err := h.Program("gpuhook-nvml")
	return nvml.Probe{Program: program, Library: d.NVML, Timeout: h.Settings.NVML.Timeout.Duration}, err
}

// Inventory asks NVML for the host's GPUs. It uses no remembered answer.
func (h *Host) Inventory() (*nvml.Inventory, error) {
	if h.SettingsError != nil {
		return nil, h.SettingsError
	}
	d, err := h.driverHost(true).Find()
	if err != nil {
		return nil, err
	}
	return h.ask(d)
}

func (h *Host) ask(d *driver.Driver) (*nvml.Inventory, error) {
	if d.NVML == "" {
		return integratedGPU(), nil
	}
	probe, err := h.probe(d)
	if err != nil {
		return nil, err
	}
	return probe.Run()
}

// Warm renews what is remembered of the driver and its GPUs once three quarters
// of its time have passed, so that a program which calls it often enough spares
// every start the wait for NVML. It loads no module.
func (h *Host) Warm() error {
	if h.SettingsError != nil || h.state.TTL <= 0 {
		return h.SettingsError
	}
	host := h.driverHost(false)
	host.LoadModules = false
	host.Memo.TTL -= host.Memo.TTL / 4
	d, err := host.Find()
	if err != nil || d.NVML == "" {
		return err
	}
	probe, err := h.probe(d)
	if err == nil {
		_, err = probe.Recall(host.Memo, nil)
	}
	return err
}

// integratedGPU is the inventory of a Jetson without NVML, which has one GPU.
func integratedGPU() *nvml.Inventory {
	return &nvml.Inventory{GPUs: []nvml.GPU{{Minor: -1, Name: "Tegra integrated GPU"}}}
}
