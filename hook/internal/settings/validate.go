package settings

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gpuhook/gpuhook/hook/internal/driver"
	"github.com/gpuhook/gpuhook/spec"
)

// badValue is a value that has the right type and cannot be used.
type badValue struct {
	key   string // as in a statement
	cause error
}

func (b badValue) Error() string {
	if _, continues := errors.AsType[predicate](b.cause); continues {
		return label(b.key) + " " + b.cause.Error()
	}
	return label(b.key) + ": " + b.cause.Error()
}

// predicate is a cause that continues the sentence which the key begins.
type predicate string

func (p predicate) Error() string { return string(p) }

// label writes a dotted key as the documentation does: "[log] level".
func label(key string) string {
	if table, rest, inRow := strings.Cut(key, "["); inRow {
		_, name, _ := strings.Cut(rest, "].")
		return strings.TrimSpace("[[" + table + "]] " + name)
	}
	dot := strings.LastIndexByte(key, '.')
	if dot < 0 {
		return key
	}
	return "[" + key[:dot] + "] " + key[dot+1:]
}

// validate returns the first badValue.
func (s *Settings) validate() error {
	checks := []badValue{
		{"log.level", oneOf([]string{"error", "warning", "info", "debug"}, s.Log.Level)},
		{"request.environment", oneOf([]spec.Trust{spec.TrustAlways, spec.TrustPrivileged, spec.TrustNever}, s.Request.Environment)},
		{"request.default-capabilities", oneOf(spec.Capabilities(), s.Request.DefaultCapabilities...)},
		{"request.allowed-capabilities", oneOf(spec.Capabilities(), s.Request.AllowedCapabilities...)},
		{"request.cache", oneOf([]spec.CacheMode{spec.CacheNeeded, spec.CacheAll, spec.CacheOff, spec.CacheNever}, s.Request.Cache)},
		{"devices.failed", oneOf([]string{"refuse", "skip"}, s.Devices.Failed)},
		{"log.file", absolute(s.Log.File)},
		{"driver.root", absolute(s.Driver.Root)},
		{"driver.device-root", absolute(s.Driver.DeviceRoot)},
		{"driver.library-dirs", absolute(s.Driver.LibraryDirs...)},
		{"nvtx.folder", absolute(s.NVTX.Folder)},
		{"cache.folder", absolute(s.Cache.Folder)},
		{"cache.allow-shared", validAllowShared(s.Cache.AllowShared)},
	}
	if s.Toolkit.Config != "none" {
		checks = append(checks, badValue{"toolkit.config", absolute(s.Toolkit.Config)})
	}
	if len(s.Runtime.Programs) == 0 {
		checks = append(checks, badValue{"runtime.programs", predicate(`is empty: name a runtime, such as ["runc"]`)})
	}
	if s.NVML.Timeout.Duration == 0 {
		checks = append(checks, badValue{"nvml.timeout", predicate(`is 0: give NVML some time, such as "60s"`)})
	}
	for i, e := range s.Driver.Extra {
		// A row is checked one key at a time, to learn which of them is wrong.
		row := fmt.Sprintf("driver.extra[%d].", i)
		checks = append(checks,
			badValue{row + "capability", driver.Entry{Capability: e.Capability}.Validate()},
			badValue{row + "libraries", driver.Entry{Capability: e.Capability, Libraries: e.Libraries}.Validate()},
			badValue{row + "programs", driver.Entry{Capability: e.Capability, Programs: e.Programs}.Validate()},
			badValue{row + "files", e.Validate()},
		)
	}
	for _, check := range checks {
		if check.cause != nil {
			return check
		}
	}
	return nil
}

func oneOf[T ~string](valid []T, values ...T) error {
	for _, value := range values {
		if !slices.Contains(valid, value) {
			return fmt.Errorf("%q is not one of %q", value, valid)
		}
	}
	return nil
}

// absolute refuses relative paths: a hook's working directory is the bundle.
func absolute(paths ...string) error {
	for _, path := range paths {
		if path != "" && !filepath.IsAbs(path) {
			return fmt.Errorf("%q is not an absolute path", path)
		}
	}
	return nil
}
