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

// remembered is the value of both entries.
type remembered struct {
	Report *report
	// LibraryStamp identifies the file that the loader chose.
	LibraryStamp string
	// Finished is when the probe ended, as time since boot.
	Finished time.Duration
}

// Recall is Run with a memory. While the library, the module, its GPUs and their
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
	usable := func(r *remembered) bool {
		return r != nil && (r.Finished > began || enough == nil || enough(&r.Report.Inventory))
	}
	if r := load(dir, inventoryEntry, p.key(proc)); usable(r) {
		return r.Report.result()
	}

	// Without the lock we only lose the sharing.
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
	_ = dir.Store(entry, key, remembered{Report: r, LibraryStamp: procfs.Stamp(r.Library), Finished: sinceBoot()})
	return r.result()
}

func load(dir memo.Dir, entry, key string) *remembered {
	var r remembered
	if !dir.Load(entry, key, &r) || r.Report == nil || r.LibraryStamp != procfs.Stamp(r.Report.Library) {
		return nil
	}
	return &r
}

// key describes all that the inventory depends on. The memo adds the boot.
func (p Probe) key(proc procfs.Root) string {
	library := p.Library
	if library == "" {
		library = "/etc/ld.so.cache"
	}
	return library + " " + procfs.Stamp(library) + "\n" + proc.Fingerprint()
}

func sinceBoot() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // Where this fails, the memo holds nothing.
	return time.Duration(now.Nano())
}
