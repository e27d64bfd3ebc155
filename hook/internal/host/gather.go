package host

import (
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/hook/internal/devcgroup"
	"github.com/gpuhook/gpuhook/hook/internal/driver"
	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/nvml"
	"github.com/gpuhook/gpuhook/spec"
)

// ErrWouldWait is the Facts' DriverError if NoWait is set and NVML would have to be asked.
var ErrWouldWait = errors.New("left to the hook, as it may take long")

// Gatherer collects the facts for one container.
type Gatherer struct {
	Facts model.Facts
	// Select is the planner's choice among the host's GPUs. Only the nodes of those are looked for.
	Select func(*nvml.Inventory) ([]nvml.GPU, error)
	// DryRun writes no discovery cache, and goes on after a mismatch of versions.
	DryRun bool
	// NoWait runs no program and takes no lock.
	NoWait bool
	// ForSpec leaves out what only the hook needs.
	ForSpec bool

	host    *Host
	request spec.Request
	driver  *driver.Driver
	nodes   driver.NodeRequest
	// tried has the outcome of each module that was loaded for this container.
	tried map[string]error
}

// NewGatherer starts with the facts that the settings give.
func (h *Host) NewGatherer() *Gatherer {
	s := &h.Settings
	return &Gatherer{host: h, tried: map[string]error{}, Facts: model.Facts{
		Arch: runtime.GOARCH, Rootless: h.Rootless, SettingsError: failure(h.SettingsError),
		Settings: model.Settings{
			Policy: s.Request, SkipFailedGPUs: s.Devices.Failed == "skip", ForwardCompat: s.Driver.ForwardCompat,
			EditCgroup: s.Devices.EditCgroup, ProcessGroup: s.Devices.ProcessGroup, MaskProc: s.Devices.MaskProc,
			CacheTmpfsSize: s.Cache.TmpfsSize.Bytes, ShmSize: s.Shm.Size.Bytes,
		},
	}}
}

func failure(err error) *model.Failure {
	if err == nil {
		return nil
	}
	return &model.Failure{Message: err.Error(), Absent: Absent(err), Err: err}
}

// Gather adds the facts that a request needs.
func (g *Gatherer) Gather(b *spec.Bundle, r spec.Request) {
	f, h := &g.Facts, g.host
	if g.request = r; r.Driver {
		g.gatherDriver()
		shm, _ := b.MountAt("/dev/shm")
		f.ShmSize = tmpfsSize(shm.Source)
	}
	if g.ForSpec {
		return
	}
	var err error
	if r.NVTX {
		f.HeaderDir, f.HeaderReason, err = h.Headers()
		f.HeaderError = failure(err)
	}
	if r.SharedCache != "" && h.Settings.AllowsSharedCache(r.SharedCache) {
		store, err := h.CacheStore()
		if f.Store = store.Path; err == nil {
			f.StoreOnNFS, err = store.Check(model.CacheKey{Namespace: b.Namespace, Name: r.SharedCache, Arch: f.Arch})
		}
		f.StoreError = failure(err)
	}
}

// tmpfsSize returns the size of a tmpfs of the host's, or 0 for any other source of a mount.
func tmpfsSize(source string) int64 {
	var st unix.Statfs_t
	if !filepath.IsAbs(source) || unix.Statfs(source, &st) != nil || st.Type != unix.TMPFS_MAGIC {
		return 0
	}
	return int64(st.Blocks) * st.Bsize
}

func (g *Gatherer) gatherDriver() {
	f, r, search := &g.Facts, g.request, g.host.Search(g.DryRun)
	wanted := slices.Clone(r.Capabilities)
	if r.GDS {
		wanted = append(wanted, driver.GDS)
	}
	if r.CSVMounts {
		wanted = append(wanted, driver.AllLists)
	}
	checked := wanted
	// The hook binds the files, and so it checks them. A rootless one may be unable to renew the discovery cache.
	if g.ForSpec && !g.DryRun && !g.host.Rootless {
		checked = nil
	}
	d, err := search.FindFor(checked)
	f.DriverModule = nil
	if idle, ok := errors.AsType[*driver.NotLoadedError](err); ok && search.MayChange {
		if failed, tried := g.tried[idle.Module.Name]; !tried {
			f.DriverModule = &idle.Module
		} else if failed != nil {
			err = fmt.Errorf("%w (%w)", err, failed)
		}
	}
	if err == nil {
		err = d.CheckVersions(wanted)
	}
	// A dry run goes on after a mismatch, as it also describes running containers.
	if f.DriverError = failure(err); d == nil || err != nil && !g.DryRun {
		return
	}
	if g.driver = d; !g.gatherCachedInventory() {
		return
	}
	f.Driver = &model.Driver{Platform: d.Platform, Version: d.Version, Machine: d.Machine, Graphics: driver.HasGraphics(wanted)}
	f.Driver.Files, f.Driver.Skipped = d.Select(wanted)
	if gpus, err := g.Select(f.Inventory); err == nil {
		g.nodes = driver.NodeRequest{
			Capabilities: wanted, GPUs: gpus, MIGConfig: r.MIGConfig, MIGMonitor: r.MIGMonitor, IMEXChannels: r.IMEXChannels,
			NVSwitch: r.NVSwitch, GDS: r.GDS, GDRCopy: r.GDRCopy, MOFED: r.MOFED,
		}
		g.gatherNodes()
		if !g.ForSpec {
			g.GatherProc()
		}
	}
}

// gatherCachedInventory takes NVML's answer from the discovery cache, or asks for it, and reports whether there is one.
func (g *Gatherer) gatherCachedInventory() bool {
	h := g.host
	inventory, err := h.askNVML(g.driver, func(probe nvml.Probe) (*nvml.Inventory, error) {
		if g.NoWait {
			probe.Before = func() error { return ErrWouldWait }
		} else if h.Inside() && !h.Rootless {
			// The container's device cgroup would hide the GPUs from NVML.
			probe.Before = devcgroup.Leave
		}
		// A failed or unknown GPU may be back, so a request for one asks again.
		return probe.Recall(h.Search(g.DryRun || g.NoWait).Cache, func(inventory *nvml.Inventory) bool {
			_, err := g.Select(inventory)
			return err == nil
		})
	})
	if h.Inside() && h.Rootless && errors.Is(err, nvml.ErrPermission) {
		err = fmt.Errorf("%w. If the runtime is root, register the hook as createRuntime: at createContainer it is bound by the container's device rules", err)
	}
	if g.Facts.Inventory = inventory; g.Facts.DriverError == nil {
		g.Facts.DriverError = failure(err)
	}
	return err == nil
}

func (g *Gatherer) gatherNodes() {
	search := g.host.Search(g.DryRun)
	search.Tried = g.tried
	devices, err := search.Nodes(g.driver, g.nodes)
	g.Facts.Devices, g.Facts.DevicesError = devices, failure(err)
}

// GatherProc adds what the container should see in /proc/driver/nvidia.
func (g *Gatherer) GatherProc() {
	if g.Facts.Settings.MaskProc {
		files, err := driver.ProcMask(g.nodes)
		g.Facts.Proc, g.Facts.ProcError = files, failure(err)
	}
}

// GatherInventory adds NVML's answer, for a request that has not named any GPU.
func (g *Gatherer) GatherInventory() {
	d, err := g.host.Search(true).Find()
	if g.driver, g.Facts.DriverError = d, failure(err); err == nil {
		g.gatherCachedInventory()
	}
}

// LoadModules carries out a plan's Modules, and gathers the facts that waited for them. A failure becomes one of those.
func (g *Gatherer) LoadModules(ops []*model.Operation) {
	for _, op := range ops {
		g.tried[op.Path] = modprobe(model.Module{Name: op.Path, Root: op.Source})
	}
	if g.Facts.DriverModule != nil {
		g.gatherDriver()
	} else {
		g.gatherNodes()
	}
}
