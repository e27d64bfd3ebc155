// Package settings reads gpuhook's optional config file. Each key resolves on
// its own: ours if set, else that of NVIDIA's toolkit, else the default.
// docs/configuration.md describes the keys.
package settings

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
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

	// File and ToolkitFile are the files that were read, if any.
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
	file, data, err := readFirst(ours)
	if err != nil {
		return Defaults(), err
	}
	s := Defaults()
	if err := s.overlay(file, data); err != nil {
		// A misspelt key must not switch the runtime under running containers.
		kept := Defaults()
		if theirs, text, _ := readFirst(toolkit); theirs != "" && s.Toolkit.Config == "" {
			inherited := Defaults()
			_ = inherited.inherit(theirs, text) // Our own error is the one to report.
			kept.Runtime = inherited.Runtime
		}
		var own Settings
		if _ = decodeStrict(data, &own); len(own.Runtime.Programs) > 0 {
			kept.Runtime = own.Runtime
		}
		return kept, err
	}
	switch s.Toolkit.Config {
	case "":
	case "none":
		return s, nil
	default:
		toolkit = []string{s.Toolkit.Config}
	}
	theirs, text, err := readFirst(toolkit)
	if err == nil && theirs == "" && s.Toolkit.Config != "" {
		// A misspelt path would drop the restrictions in the file that was meant.
		err = fmt.Errorf(`read settings %s: [toolkit] config: %s does not exist; correct the path, or write "none"`, file, s.Toolkit.Config)
	}
	if err != nil || theirs == "" {
		return s, err
	}
	merged := Defaults()
	inherited := merged.inherit(theirs, text)
	if err := merged.overlay(file, data); err != nil {
		return s, err
	}
	return merged, inherited
}

// overlay sets the keys that our file names.
func (s *Settings) overlay(file string, data []byte) error {
	if file != "" {
		s.File = file
		if err := decodeStrict(data, s); err != nil {
			return fmt.Errorf("read settings %s: %w", file, err)
		}
	}
	if err := s.validate(); err != nil {
		return fmt.Errorf("read settings %s: %w", cmp.Or(s.ToolkitFile, file), err)
	}
	return nil
}

func readFirst(files []string) (file string, data []byte, err error) {
	for _, file := range files {
		data, err := readText(file)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return "", nil, fmt.Errorf("read settings %s: %w", file, err)
		}
		return file, data, nil
	}
	return "", nil, nil
}

func (s *Settings) validate() error {
	for _, entry := range s.Driver.Extra {
		if err := entry.Validate(); err != nil {
			return fmt.Errorf("[[driver.extra]]: %w", err)
		}
	}
	problems := []error{
		oneOf("[log] level", []string{"error", "warning", "info", "debug"}, s.Log.Level),
		oneOf("[request] environment", []spec.Trust{spec.TrustAlways, spec.TrustPrivileged, spec.TrustNever}, s.Request.Environment),
		oneOf("[request] default-capabilities", spec.Capabilities(), s.Request.DefaultCapabilities...),
		oneOf("[request] allowed-capabilities", spec.Capabilities(), s.Request.AllowedCapabilities...),
		oneOf("[request] cache", []spec.CacheMode{spec.CacheNeeded, spec.CacheAll, spec.CacheOff, spec.CacheNever}, s.Request.Cache),
		oneOf("[devices] failed", []string{"refuse", "skip"}, s.Devices.Failed),
		absolute("[log] file", s.Log.File),
		absolute("[driver] root", s.Driver.Root),
		absolute("[driver] device-root", s.Driver.DeviceRoot),
		absolute("[driver] library-dirs", s.Driver.LibraryDirs...),
		absolute("[nvtx] folder", s.NVTX.Folder),
		absolute("[cache] folder", s.Cache.Folder),
		validAllowShared(s.Cache.AllowShared),
	}
	if s.Toolkit.Config != "none" {
		problems = append(problems, absolute("[toolkit] config", s.Toolkit.Config))
	}
	if len(s.Runtime.Programs) == 0 {
		problems = append(problems, errors.New(`[runtime] programs is empty: name a runtime, such as ["runc"]`))
	}
	if s.NVML.Timeout.Duration == 0 {
		problems = append(problems, errors.New(`[nvml] timeout is 0: give NVML some time, such as "60s"`))
	}
	for _, err := range problems {
		if err != nil {
			return err
		}
	}
	return nil
}

func oneOf[T ~string](key string, valid []T, values ...T) error {
	for _, value := range values {
		if !slices.Contains(valid, value) {
			return fmt.Errorf("%s: %q is not one of %q", key, value, valid)
		}
	}
	return nil
}

// absolute refuses relative paths: a hook's working folder is the bundle.
func absolute(key string, paths ...string) error {
	for _, path := range paths {
		if path != "" && !filepath.IsAbs(path) {
			return fmt.Errorf("%s: %q is not an absolute path", key, path)
		}
	}
	return nil
}
