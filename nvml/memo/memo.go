// Package memo is the discovery cache: it keeps answers that are costly to work
// out, such as the list of GPUs. It writes only to its own directory, which may
// be deleted at any time.
//
// An entry is believed only if this user wrote it, during this boot, under the
// same key and within the TTL. Anything else reads as absent.
package memo

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"os"
	"reflect"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// An entry is: magic, a checksum of the rest, the time of writing, the boot id,
// a checksum of the value's type, the key after its length, and the value. The
// numbers are 64 bits, big-endian.
const (
	magic   = "gpuhook-memo 1\n"
	sumAt   = len(magic)
	timeAt  = sumAt + 8
	scopeAt = timeAt + 8
	maxSize = 4 << 20
)

// Dir is a directory of entries. With an empty Path or no TTL it remembers nothing.
type Dir struct {
	Path string
	TTL  time.Duration
	// ReadOnly makes Store and Lock do nothing.
	ReadOnly bool
}

func (d Dir) enabled() bool { return d.Path != "" && d.TTL > 0 }

// Load decodes the entry into what v points to, and reports whether it could.
// The key holds whatever the value depends on. After a false result v is not to
// be used.
func (d Dir) Load(name, key string, v any) bool {
	if !d.enabled() {
		return false
	}
	data, err := d.read(name)
	if err != nil || len(data) < scopeAt || len(data) > maxSize || string(data[:sumAt]) != magic {
		return false
	}
	target := reflect.ValueOf(v).Elem()
	prefix, now, err := scope(key, target.Type())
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
	target.SetZero()
	rest, err := readValue(string(value), target)
	return err == nil && rest == ""
}

// Store replaces the entry with v, creating the directory if need be. v may be made
// of booleans, integers, strings, slices, pointers and the exported fields of
// structs; its type must not hold itself. An error, such as a full disk, only
// means that the value must be worked out again: it is worth a log line and
// never a failure.
func (d Dir) Store(name, key string, v any) error {
	if !d.enabled() || d.ReadOnly {
		return nil
	}
	data, err := encode(key, v)
	if err == nil {
		err = d.within(name, true, func(dirfd int) error { return write(dirfd, name, data) })
	}
	if err != nil {
		return fmt.Errorf("remember %s in %s: %w", name, d.Path, err)
	}
	return nil
}

func encode(key string, v any) ([]byte, error) {
	prefix, now, err := scope(key, reflect.TypeOf(v))
	if err != nil {
		return nil, err
	}
	data, err := appendValue(append(make([]byte, scopeAt), prefix...), reflect.ValueOf(v))
	if err != nil {
		return nil, err
	}
	if len(data) > maxSize {
		return nil, unix.EFBIG
	}
	copy(data, magic)
	binary.BigEndian.PutUint64(data[timeAt:], uint64(now))
	binary.BigEndian.PutUint64(data[sumAt:], checksum(data[timeAt:]))
	return data, nil
}

var bootID = sync.OnceValues(func() ([]byte, error) { return os.ReadFile("/proc/sys/kernel/random/boot_id") })

// scope returns the bytes that tie an entry to this boot, type and key, and the
// time since boot, which counts suspends and which nobody can set.
func scope(key string, t reflect.Type) ([]byte, time.Duration, error) {
	boot, err := bootID()
	if err != nil {
		return nil, 0, err
	}
	var now unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_BOOTTIME, &now); err != nil {
		return nil, 0, os.NewSyscallError("clock_gettime", err)
	}
	prefix := binary.BigEndian.AppendUint64(bytes.Clone(boot), checksum(appendShape(nil, t)))
	prefix = binary.BigEndian.AppendUint64(prefix, uint64(len(key)))
	return append(prefix, key...), time.Duration(now.Nano()), nil
}

// checksum detects damage. Forgery is kept out by the files' owner and mode.
func checksum(data []byte) uint64 {
	h := fnv.New64a()
	h.Write(data)
	return h.Sum64()
}
