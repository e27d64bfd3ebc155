package settings

import (
	"fmt"
	"time"

	"github.com/docker/go-units"
)

// Duration is a length of time, written as "30s" or "5m". It and Size are
// structs so that a bare number goes through UnmarshalText too.
type Duration struct{ time.Duration }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	value, err := time.ParseDuration(string(text))
	if err != nil || value < 0 {
		return fmt.Errorf(`%q is not a length of time such as "30s" or "5m"`, text)
	}
	d.Duration = value
	return nil
}

// Size is a number of bytes, written as "512MiB" or "2g". Units are powers of
// 1024, as in Docker.
type Size struct{ Bytes int64 }

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Size) UnmarshalText(text []byte) error {
	value, err := units.RAMInBytes(string(text))
	if err != nil || value < 0 {
		return fmt.Errorf(`%q is not a size such as "512MiB" or "2GiB"`, text)
	}
	s.Bytes = value
	return nil
}
