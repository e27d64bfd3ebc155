package hook

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gpuhook/gpuhook/hook/internal/driver"
	"github.com/gpuhook/gpuhook/hook/internal/rootfs"
	"github.com/gpuhook/gpuhook/spec"
)

// planner builds a Plan in two phases. The first, planHost, looks at the host,
// and the second, planContainer, at the container's files.
type planner struct {
	*Plan
	host   *Host
	bundle *spec.Bundle
	// dryRun keeps the first phase from loading modules and writing the memo.
	dryRun bool
	// editsSpec is set if Plan.Env will reach the process.
	editsSpec bool
	// noWait fails the first phase with errWouldWait where it would run a program or take a lock.
	noWait bool
	// beforeProbe runs if NVML has to be asked.
	beforeProbe func() error

	// driver is nil if the container does not get the driver.
	driver      *driver.Driver
	driverFiles []driver.File
	nodeRequest driver.NodeRequest

	root  *rootfs.Root
	image image
	// ids translates the process's ids to those that Stat reports.
	ids identity
	// pid is the container's first process, or 0 where that is our parent.
	pid int
	// reportDir is the tmpfs that holds the report and marks the container as
	// prepared. It may be DriverDir.
	reportDir string
	// aliasDir, if set, gets a link to each of the driver's files.
	aliasDir string
	// outdated lists links of an earlier start that are removed.
	outdated []string
	// headerCopy is set if the NVTX headers are copied, and not mounted or linked.
	headerCopy *headerSource
	// covered lists empty folders of a read-only root that get a tmpfs, so that
	// something can be put in them.
	covered []string
	// loaderFiles are those that are rewritten.
	loaderFiles []loaderFile
	caches      privateCaches
	// permitted holds the kernel's answers to permits, and protectedDirs what protected has found.
	permitted     map[access]bool
	protectedDirs []protectedDir
	// shared is nil if the container's caches are private.
	shared *sharedCache

	lapped time.Time
}

func (h *Host) newPlanner(b *spec.Bundle) *planner {
	return &planner{Plan: &Plan{}, host: h, bundle: b, permitted: map[access]bool{}, lapped: time.Now()}
}

func (h *Host) newDryRun(b *spec.Bundle, shim bool) *planner {
	p := h.newPlanner(b)
	p.dryRun, p.editsSpec = true, shim
	p.ids = identity{b.Config.Linux.UIDMappings, b.Config.Linux.GIDMappings}
	return p
}

func (p *planner) openImage() error {
	dir, err := p.bundle.Rootfs()
	if err == nil {
		p.root, err = rootfs.OpenImage(dir, p.bundle.Config.Mounts)
	}
	return refuse("image", err)
}

func (p *planner) lap(name string) {
	now := time.Now()
	p.Steps = append(p.Steps, Step{name, now.Sub(p.lapped)})
	p.lapped = now
}

// maxWarnings bounds the report, whatever an image asks for.
const maxWarnings = 100

func (p *planner) warn(code, format string, args ...any) {
	note := Note{code, spec.Printable(fmt.Sprintf(format, args...))}
	if len(p.Warnings) >= maxWarnings {
		note.Message = "further warnings of this kind are left out"
	}
	if !slices.Contains(p.Warnings, note) {
		p.Warnings = append(p.Warnings, note)
	}
}

func (p *planner) skip(code, format string, args ...any) {
	notef(&p.Skipped, code, format, args...)
}

// planProcess is the part of the second phase that the spec's edits depend on.
func (p *planner) planProcess() error {
	p.inspectImage()
	if err := p.checkArchitecture(); err != nil {
		if !p.Request.Optional {
			return refuse("image", err)
		}
		p.withoutDriver(err)
	}
	p.chooseFolders()
	if p.driver != nil && p.DriverDir == "" {
		return refuse("image", errors.New("no place for the driver: the root is read-only, and the spec has no tmpfs at /dev; add one"))
	}
	p.planEnv()
	p.checkShm()
	p.lap("image")
	return nil
}

// planContainer is the second phase.
func (p *planner) planContainer() error {
	if err := p.planProcess(); err != nil {
		return err
	}
	// Programs that know only this path for the report, where /dev is a volume, still find it.
	if p.reportDir == rootDir && !p.root.ReadOnly {
		_ = p.offerLink(spareDir+"/"+reportName, rootDir+"/"+reportName, "the report")
	}
	if p.driver != nil {
		if err := p.placeDriver(); err != nil {
			return refuse("image", err)
		}
		p.lap("loader")
	}
	if p.Request.NVTX {
		p.planHeaders()
	}
	if p.Request.Cache {
		p.planCaches()
	}
	p.lap("extras")
	return nil
}
