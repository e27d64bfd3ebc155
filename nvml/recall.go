package nvml

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/nvml/internal/procfs"
	"github.com/gpuhook/gpuhook/nvml/memo"
)

// A failure has an entry of its own, so that it does not cost the inventory.
const (
	inventoryEntry = "inventory"
	failureEntry   = "inventory-failure"
)

// cachedReport is the value of both entries.
type cachedReport struct {
	Report *report
	// LibraryFingerprint identifies the file that the loader chose.
	LibraryFingerprint string
	// Finished is when the probe ended, as time since boot.
	Finished time.Duration
}

// Recall is Run with the discovery cache. While the library, the module, its GPUs and their
// MIG instances are as they were, it starts no process and opens no device, so
// it vouches for a GPU's presence and not for its health.
//
// Failed GPUs are remembered too. NVML is asked again only if enough, given the
// remembered inventory, says no; nil accepts any. A fresh answer is returned
// whether or not it is enough. Callers that wait for one probe all get its
// outcome, also if it fails, but a later caller is never given a failure.
//
// Trouble with dir never fails the call.
func (p Probe) Recall(dir memo.Dir, enough func(*Inventory) bool) (*Inventory, error) {
	return p.recall(dir, enough, "/proc")
}

func (p Probe) recall(dir memo.Dir, enough func(*Inventory) bool, proc procfs.Root) (*Inventory, error) {
	if dir.Path == "" || dir.TTL <= 0 {
		return p.Run()
	}
	began := sinceBoot()
	usable := func(r *cachedReport) bool {
		return r != nil && (r.Finished > began || enough == nil || enough(&r.Report.Inventory))
	}
	if r := load(dir, inventoryEntry, p.key(proc)); usable(r) {
		return r.Report.result()
	}

	// If the lock cannot be had, this process asks NVML itself.
	unlock, _ := dir.Lock(inventoryEntry, p.timeout()+3*reportTime)
	defer unlock()
	key := p.key(proc)
	if r := load(dir, inventoryEntry, key); usable(r) {
		return r.Report.result()
	}
	if r := load(dir, failureEntry, key); r != nil && r.Finished > began {
		return r.Report.result()
	}

	// Before may load modules, so the key is taken after it. It is taken ahead
	// of the probe so that a change during the probe voids the entry.
	if err := p.before(); err != nil {
		return nil, err
	}
	key = p.key(proc)
	r := p.ask()
	entry := inventoryEntry
	if r.Failure != nil {
		entry = failureEntry
	}
	_ = dir.Store(entry, key, cachedReport{Report: r, LibraryFingerprint: procfs.FileFingerprint(r.Library), Finished: sinceBoot()})
	return r.result()
}

func load(dir memo.Dir, entry, key string) *cachedReport {
	var r cachedReport
	if !dir.Load(entry, key, &r) || r.Report == nil || r.LibraryFingerprint != procfs.FileFingerprint(r.Report.Library) {
		return nil
	}
	return &r
}

// key describes all that the inventory depends on. The cache adds the boot.
func (p Probe) key(proc procfs.Root) string {
	library := p.Library
	if library == "" {
		library = "/etc/ld.so.cache"
	}
	return library + " " + procfs.FileFingerprint(library) + "\n" + proc.Fingerprint()
}

func sinceBoot() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // Where this fails, the cache holds nothing.
	return time.Duration(now.Nano())
}
