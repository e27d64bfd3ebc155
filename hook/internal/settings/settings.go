// Package settings reads gpuhook's optional config file. Each key resolves on
// its own: ours if set, else that of NVIDIA's toolkit, else the default.
// The package reads only those two files. docs/configuration.md describes the keys.
package settings

import (
	"errors"
	"fmt"
	"time"

	"github.com/gpuhook/gpuhook/hook/internal/driver"
	"github.com/gpuhook/gpuhook/spec"
)

// Settings is the config file's content, with defaults filled in.
type Settings struct {
	Runtime struct {
		Programs []string `toml:"programs"`
	} `toml:"runtime"`
	Log struct {
		Level string `toml:"level"`
		File  string `toml:"file"`
	} `toml:"log"`
	Request spec.Policy `toml:"request"`
	NVML    struct {
		Timeout  Duration `toml:"timeout"`
		Remember Duration `toml:"remember"`
	} `toml:"nvml"`
	Driver struct {
		Root               string         `toml:"root"`
		DeviceRoot         string         `toml:"device-root"`
		LibraryDirs        []string       `toml:"library-dirs"`
		LoadModules        bool           `toml:"load-modules"`
		CreateIMEXChannels bool           `toml:"create-imex-channels"`
		ForwardCompat      bool           `toml:"forward-compat"`
		Extra              []driver.Entry `toml:"extra"`
	} `toml:"driver"`
	Devices struct {
		Failed       string `toml:"failed"`
		EditCgroup   bool   `toml:"edit-cgroup"`
		ProcessGroup bool   `toml:"process-group"`
		MaskProc     bool   `toml:"mask-proc"`
	} `toml:"devices"`
	NVTX struct {
		Folder string `toml:"folder"`
	} `toml:"nvtx"`
	Cache struct {
		TmpfsSize Size `toml:"tmpfs-size"`
		// AllowShared is a bool or a list of names: see AllowsSharedCache.
		AllowShared any    `toml:"allow-shared"`
		Folder      string `toml:"folder"`
		MaxSize     Size   `toml:"max-size"`
	} `toml:"cache"`
	Shm struct {
		Size Size `toml:"size"`
	} `toml:"shm"`
	Toolkit struct {
		Config string `toml:"config"`
	} `toml:"toolkit"`

	// File and ToolkitFile are the files that were read or found broken, if any.
	File        string `toml:"-"`
	ToolkitFile string `toml:"-"`
	// Notes has a sentence for each of the toolkit's keys that is set and has no equivalent.
	Notes []string `toml:"-"`
}

// Defaults returns the settings of a host with no config file.
func Defaults() Settings {
	var s Settings
	s.Runtime.Programs = []string{"runc", "crun"}
	s.Log.Level = "warning"
	s.Request = spec.DefaultPolicy()
	s.NVML.Timeout.Duration = time.Minute
	s.NVML.Remember.Duration = 5 * time.Minute
	s.Driver.LoadModules = true
	s.Driver.CreateIMEXChannels = true
	s.Driver.ForwardCompat = true
	s.Devices.Failed = "refuse"
	s.Devices.EditCgroup = true
	s.Devices.ProcessGroup = true
	s.Devices.MaskProc = true
	s.Cache.TmpfsSize.Bytes = 1 << 30
	s.Cache.AllowShared = false
	s.Cache.MaxSize.Bytes = 20 << 30
	return s
}

// Load reads the first of ours that exists, over the first of toolkit that
// exists. With an error it returns the defaults, or as much as could be read,
// so that a caller can still serve containers that ask for nothing.
func Load(ours, toolkit []string) (Settings, error) {
	s := Defaults()
	file, data, err := readFirst(ours)
	if err == nil {
		err = s.overlay(file, data)
	}
	if err != nil {
		s = salvage(data, toolkit)
		s.File = file
		return s, fmt.Errorf("read settings %s: %w", file, err)
	}
	theirs, text, err := readFirst(toolkitFiles(s.Toolkit.Config, toolkit))
	if theirs == "" {
		if named := s.Toolkit.Config; named != "" && named != "none" {
			// A misspelt path would drop the restrictions in the file that was meant.
			err = fmt.Errorf(`read settings %s: line %d: [toolkit] config: %s does not exist; correct the path, or write "none"`,
				file, split(data).lineOf("toolkit.config"), named)
		}
		return s, err
	}
	s = Defaults()
	s.ToolkitFile = theirs
	if err == nil {
		err = s.inherit(text)
	}
	if err != nil {
		err = fmt.Errorf(`read the toolkit's settings %s: %w (to ignore that file, set config = "none" under [toolkit] in gpuhook's settings)`, theirs, err)
	}
	return s, errors.Join(err, s.overlay(file, data))
}

// toolkitFiles applies [toolkit] config to the usual places of the toolkit's settings.
func toolkitFiles(named string, usual []string) []string {
	switch named {
	case "":
		return usual
	case "none":
		return nil
	}
	return []string{named}
}

// overlay sets the keys that our file names.
func (s *Settings) overlay(file string, data []byte) error {
	if file == "" {
		return nil
	}
	s.File = file
	if err := decodeStrict(data, s); err != nil {
		return err
	}
	err := s.validate()
	if bad, ok := errors.AsType[badValue](err); ok {
		return fmt.Errorf("line %d: %w", split(data).lineOf(bad.key), bad)
	}
	return err
}
