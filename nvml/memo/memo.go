// Package memo keeps answers that are costly to work out in a folder that may
// be deleted at any time.
//
// An entry is believed only if this user wrote it, during this boot, under the
// same key and within the TTL. Anything else reads as absent.
package memo

import (
	"bytes"
	"encoding"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/fnv"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// An entry is: magic, a checksum of the rest, the time of writing, the boot id,
// the quoted key, a newline, and the value. The checksum and the time are 64
// bits, big-endian.
const (
	magic   = "gpuhook-memo 1\n"
	sumAt   = len(magic)
	timeAt  = sumAt + 8
	scopeAt = timeAt + 8
	maxSize = 4 << 20
)

// Dir is a folder of entries. With an empty Path or no TTL it remembers nothing.
type Dir struct {
	Path string
	TTL  time.Duration
	// ReadOnly makes Store and Lock do nothing.
	ReadOnly bool
}

func (d Dir) enabled() bool { return d.Path != "" && d.TTL > 0 }

// Load decodes the entry into v, and reports whether it could. The key holds
// whatever the value depends on. After a false result v is not to be used.
func (d Dir) Load(name, key string, v any) bool {
	if !d.enabled() {
		return false
	}
	data, err := d.read(name)
	if err != nil || len(data) < scopeAt || string(data[:sumAt]) != magic {
		return false
	}
	prefix, now, err := scope(key)
	if err != nil {
		return false
	}
	if age := now - time.Duration(binary.BigEndian.Uint64(data[timeAt:])); age < 0 || age >= d.TTL {
		return false
	}
	value, ok := bytes.CutPrefix(data[scopeAt:], prefix)
	if !ok || binary.BigEndian.Uint64(data[sumAt:]) != checksum(data[timeAt:]) {
		return false
	}
	if custom, ok := v.(encoding.BinaryUnmarshaler); ok {
		return custom.UnmarshalBinary(value) == nil
	}
	return json.Unmarshal(value, v) == nil
}

// Store replaces the entry with v, creating the folder if need be. v is kept as
// JSON, unless it is an [encoding.BinaryMarshaler]. An error, such as a full
// disk, only means that the value must be worked out again: it is worth a log
// line and never a failure.
func (d Dir) Store(name, key string, v any) error {
	if !d.enabled() || d.ReadOnly {
		return nil
	}
	data, err := encode(key, v)
	if err == nil {
		err = d.write(name, data)
	}
	if err != nil {
		return fmt.Errorf("remember %s in %s: %w", name, d.Path, err)
	}
	return nil
}

func encode(key string, v any) ([]byte, error) {
	prefix, now, err := scope(key)
	if err != nil {
		return nil, err
	}
	var value []byte
	if custom, ok := v.(encoding.BinaryMarshaler); ok {
		value, err = custom.MarshalBinary()
	} else {
		value, err = json.Marshal(v)
	}
	if err != nil {
		return nil, err
	}
	data := make([]byte, scopeAt, scopeAt+len(prefix)+len(value))
	data = append(append(data, prefix...), value...)
	if len(data) > maxSize {
		return nil, unix.EFBIG
	}
	copy(data, magic)
	binary.BigEndian.PutUint64(data[timeAt:], uint64(now))
	binary.BigEndian.PutUint64(data[sumAt:], checksum(data[timeAt:]))
	return data, nil
}

var boot struct {
	once sync.Once
	id   []byte
	err  error
}

// scope returns the bytes that tie an entry to this boot and key, and the time
// since boot, which counts suspends and which nobody can set.
func scope(key string) ([]byte, time.Duration, error) {
	boot.once.Do(func() { boot.id, boot.err = os.ReadFile("/proc/sys/kernel/random/boot_id") })
	if boot.err != nil {
		return nil, 0, boot.err
	}
	var now unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_BOOTTIME, &now); err != nil {
		return nil, 0, os.NewSyscallError("clock_gettime", err)
	}
	return fmt.Appendf(nil, "%s%q\n", boot.id, key), time.Duration(now.Nano()), nil
}

// checksum detects damage. Forgery is kept out by the files' owner and mode.
func checksum(data []byte) uint64 {
	h := fnv.New64a()
	h.Write(data)
	return h.Sum64()
}
