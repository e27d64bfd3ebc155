package driver

import (
	"fmt"
	"hash/fnv"
	"maps"
	"slices"
	"strconv"
	"syscall"
)

const (
	memoName = "driver"
	// memoFormat changes with the rules of the search.
	memoFormat = 5
)

// A record is a Driver as the memo keeps it.
type record struct {
	Driver  Driver
	Devices []listedDevice
	// Watched has the paths that decided the search, and Stamps the sum of
	// their stamps.
	Watched []string
	Stamps  uint64
	// FileStamps has the stamp of each of Driver.Files that Watched leaves out,
	// or 0. Those decide nothing for a container that is not given them.
	FileStamps []uint64
}

// memoKey holds all that a search depends on, apart from the files.
func (h Host) memoKey(version string, hasDXG bool) string {
	text := make([]byte, 0, 2048)
	list := func(names ...string) {
		for _, name := range names {
			text = append(append(text, name...), 0)
		}
		text = append(text, 1)
	}
	list(h.system, h.Root, strconv.FormatBool(hasDXG))
	list(h.LibraryDirs...)
	for _, rows := range [][]Entry{catalogue(), h.Extra} {
		for _, row := range rows {
			list(row.Capability)
			list(row.Libraries...)
			list(row.Programs...)
			list(row.Files...)
		}
		list()
	}
	sum := fnv.New64a()
	sum.Write(text)
	return fmt.Sprintf("%d %s %x", memoFormat, version, sum.Sum64())
}

// recall returns the remembered driver if no watched path has changed, nor any
// file that is given.
func (h Host) recall(key string, given func(File) bool) *Driver {
	var r record
	if !h.Memo.Load(memoName, key, &r) || len(r.FileStamps) != len(r.Driver.Files) {
		return nil
	}
	var sum uint64
	for _, name := range r.Watched {
		sum = sum*stampFactor + stampNow(name)
	}
	if sum != r.Stamps {
		return nil
	}
	for i, f := range r.Driver.Files {
		if r.FileStamps[i] != 0 && given(f) && stampNow(f.Source) != r.FileStamps[i] {
			return nil
		}
	}
	r.Driver.host, r.Driver.devices = h, r.Devices
	return &r.Driver
}

func stampNow(name string) uint64 {
	var st syscall.Stat_t
	if syscall.Lstat(name, &st) != nil {
		return 0
	}
	return stamp(name, &st)
}

// stampFactor makes the sum of stamps depend on their order.
const stampFactor = 1099511628211

func (h Host) remember(key string, d *Driver, w *watch) {
	// A second change within one tick of the file clock would go unseen.
	if w.began.Before(w.settled) {
		return
	}
	r := record{Driver: *d, Devices: d.devices, FileStamps: make([]uint64, len(d.Files))}
	watched := maps.Clone(w.stamps)
	for i, f := range d.Files {
		// NVML's file also settles the architecture.
		if f.Source != d.NVML {
			r.FileStamps[i] = w.stamps[f.Source]
			delete(watched, f.Source)
		}
	}
	r.Watched = slices.Sorted(maps.Keys(watched))
	for _, name := range r.Watched {
		r.Stamps = r.Stamps*stampFactor + w.stamps[name]
	}
	_ = h.Memo.Store(memoName, key, r) // Without it the next call only searches again.
}
