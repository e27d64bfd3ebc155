// Package host gathers the facts that the planner needs of this machine: its
// settings, driver, GPUs and nodes, and our own user namespace. Gathering writes
// nothing but the discovery cache. As a step of its own, [Changes] carries out a plan's
// operations on the host. The package never touches a container's files.
package host

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/moby/sys/user"

	"github.com/gpuhook/gpuhook/hook/internal/cachestore"
	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/hook/internal/settings"
	"github.com/gpuhook/gpuhook/nvml/memo"
	"github.com/gpuhook/gpuhook/spec"
)

// Options is as hook.Options.
type Options struct {
	ConfigFile, ToolkitConfigFile, ProgramDir string
	Stage                                     spec.Stage
}

// Host is this machine, and who we are on it.
type Host struct {
	Options
	Settings      settings.Settings
	SettingsError error

	// Rootless is set for a plain user, and for root in a user namespace, as
	// which rootless Podman runs hooks. Anyone else is the host's root.
	Rootless bool
	// uid is ours, outside our user namespace, and ownUIDs that namespace's map.
	uid     int
	ownUIDs model.IDMap
	// session holds the variables that tell a rootless hook where its files are.
	session []string
	// discovery is the discovery cache.
	discovery memo.Dir
}

const systemSettings = "/etc/gpuhook/config.toml"

// Load reads the settings. A fault in them is kept in SettingsError.
func Load(options Options) Host {
	h := Host{Options: options, ownUIDs: ownIDMap("uid_map")}
	uid, _ := h.ownUIDs.Outer(uint32(os.Geteuid()))
	h.uid, h.Rootless = int(uid), h.ownUIDs != nil || uid != 0
	ours := []string{systemSettings}
	toolkit := []string{"/etc/nvidia-container-runtime/config.toml"}
	h.discovery.Path = "/run/gpuhook"

	if h.Rootless {
		runtimeDir := cmp.Or(h.pathFromEnv("XDG_RUNTIME_DIR"), "/run/user/"+strconv.Itoa(h.uid))
		h.discovery.Path, h.session = runtimeDir+"/gpuhook", []string{"XDG_RUNTIME_DIR=" + runtimeDir}
		if dir := h.userConfigDir(); dir != "" {
			ours = slices.Insert(ours, 0, dir+"/gpuhook/config.toml")
			toolkit = slices.Insert(toolkit, 0, dir+"/nvidia-container-runtime/config.toml")
			h.session = append(h.session, "XDG_CONFIG_HOME="+dir)
		}
		if dir := h.pathFromEnv("XDG_DATA_HOME"); dir != "" {
			h.session = append(h.session, "XDG_DATA_HOME="+dir)
		}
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
	h.discovery.TTL, h.discovery.ReadOnly = h.Settings.NVML.Remember.Duration, h.Inside()
	return h
}

// Inside reports whether we are a createContainer hook. That runs in the container's
// namespaces and cgroup, and its environment may be the image's.
func (h *Host) Inside() bool { return h.Stage == spec.CreateContainer }

func (h *Host) pathFromEnv(key string) string {
	if value := os.Getenv(key); filepath.IsAbs(value) && !h.Inside() {
		return value
	}
	return ""
}

// home returns our home in /etc/passwd, or "".
func (h *Host) home() string {
	account, _ := user.LookupUid(h.uid)
	if !filepath.IsAbs(account.Home) {
		return ""
	}
	return account.Home
}

func (h *Host) userConfigDir() string {
	if dir := h.pathFromEnv("XDG_CONFIG_HOME"); dir != "" || h.Inside() {
		return dir
	}
	home := h.pathFromEnv("HOME")
	// A hooks.d entry has a fixed environment, with no HOME.
	if home == "" {
		if home = h.home(); home == "" {
			return ""
		}
	}
	return filepath.Join(home, ".config")
}

// CacheStore returns the directory of the shared caches. A rootless user has one of their own.
func (h *Host) CacheStore() (cachestore.Store, error) {
	// The directory in the host's settings is root's.
	if dir := h.Settings.Cache.Folder; dir != "" && (!h.Rootless || h.Settings.File != systemSettings) {
		return cachestore.Store{Path: filepath.Clean(dir)}, nil
	}
	if !h.Rootless {
		return cachestore.Store{Path: "/var/cache/gpuhook"}, nil
	}
	// People mount XDG_CACHE_HOME into containers, which could then rearrange a store there.
	if dir := h.pathFromEnv("XDG_DATA_HOME"); dir != "" {
		return cachestore.Store{Path: filepath.Join(dir, "gpuhook/caches")}, nil
	}
	// HOME is not asked, since the commands have it and hooks do not.
	if home := h.home(); home != "" {
		return cachestore.Store{Path: filepath.Join(home, ".local/share/gpuhook/caches")}, nil
	}
	return cachestore.Store{}, fmt.Errorf("find the cache store: user %d has no home in /etc/passwd; set [cache] folder in that user's settings, "+
		"or if the runtime is root, register the hook as createRuntime", h.uid)
}
