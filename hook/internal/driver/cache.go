package driver

import (
	"fmt"
	"hash/fnv"
	"maps"
	"slices"
	"syscall"
)

const (
	cacheName = "driver"
	// cacheFormat changes with the rules of the search.
	cacheFormat = 5
)

// A record is a Driver as the discovery cache keeps it.
type record struct {
	Driver  Driver
	Devices []listedDevice
	// Watched has the paths that decided the search, and Fingerprint the sum of
	// their fingerprints.
	Watched     []string
	Fingerprint uint64
	// FileFingerprints has the fingerprint of each of Driver.Files that Watched leaves out,
	// or 0. Those decide nothing for a container that is not given them.
	FileFingerprints []uint64
}

// cacheKey holds all that a search depends on, apart from the files.
func (h Host) cacheKey(version string, hasDXG bool) string {
	sum := fnv.New64a()
	fmt.Fprintf(sum, "%q %q %t %q %q %q", h.system, h.Root, hasDXG, h.LibraryDirs, catalogue(), h.Extra)
	return fmt.Sprintf("%d %s %x", cacheFormat, version, sum.Sum64())
}

// loadCached returns the driver from the discovery cache if no watched path has changed, nor any
// file that is given.
func (h Host) loadCached(key string, given func(File) bool) *Driver {
	var r record
	if !h.Cache.Load(cacheName, key, &r) || len(r.FileFingerprints) != len(r.Driver.Files) {
		return nil
	}
	var sum uint64
	for _, name := range r.Watched {
		sum = sum*orderFactor + fingerprintNow(name)
	}
	if sum != r.Fingerprint {
		return nil
	}
	for i, f := range r.Driver.Files {
		if r.FileFingerprints[i] != 0 && given(f) && fingerprintNow(f.Source) != r.FileFingerprints[i] {
			return nil
		}
	}
	r.Driver.host, r.Driver.devices = h, r.Devices
	return &r.Driver
}

func fingerprintNow(name string) uint64 {
	var st syscall.Stat_t
	if syscall.Lstat(name, &st) != nil {
		return 0
	}
	return fingerprint(name, &st)
}

// orderFactor makes the sum of fingerprints depend on their order.
const orderFactor = 1099511628211

func (h Host) storeCached(key string, d *Driver, w *watch) {
	// A second change within one tick of the file clock would go unseen.
	if w.began.Before(w.settled) {
		return
	}
	r := record{Driver: *d, Devices: d.devices, FileFingerprints: make([]uint64, len(d.Files))}
	watched := maps.Clone(w.fingerprints)
	for i, f := range d.Files {
		// NVML's file also settles the architecture.
		if f.Source != d.NVML {
			r.FileFingerprints[i] = w.fingerprints[f.Source]
			delete(watched, f.Source)
		}
	}
	r.Watched = slices.Sorted(maps.Keys(watched))
	for _, name := range r.Watched {
		r.Fingerprint = r.Fingerprint*orderFactor + w.fingerprints[name]
	}
	_ = h.Cache.Store(cacheName, key, r) // Without it the next call only searches again.
}
