package hook

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gpuhook/gpuhook/hook/internal/driver"
	"github.com/gpuhook/gpuhook/nvml"
	"github.com/gpuhook/gpuhook/spec"
)

// planHost reads the request, and finds the GPUs, nodes and driver files for it.
func (p *planner) planHost(grant []string) error {
	err := p.readRequest(grant)
	p.lap("request")
	if err != nil || !p.Request.Driver {
		return err
	}
	err = p.planGPUs()
	if absent(err) && p.Request.Optional {
		p.withoutDriver(err)
		return nil
	}
	if refusal, ok := errors.AsType[*Refusal](err); ok && absent(err) {
		refusal.Err = fmt.Errorf("%s: %w. To start without a GPU where there is none, set GPUHOOK_OPTIONAL=1", p.asked(), refusal.Err)
	}
	return err
}

func (p *planner) readRequest(grant []string) (err error) {
	policy, broken := p.host.Settings.Request, p.host.SettingsError
	if broken != nil {
		// The file may have allowed these, and their users must not start without a GPU.
		policy.VolumeMounts, policy.CDIAnnotations = true, true
	}
	p.Request, err = p.bundle.Request(policy, grant...)
	switch {
	case broken != nil && p.Request.Driver:
		return refuse("settings", broken)
	case err != nil:
		return refuse("request", err)
	case broken != nil && !p.Request.Empty():
		p.warn("settings", "%v; the defaults apply", broken)
	}
	for _, message := range p.Request.Ignored {
		p.warn("request-ignored", "%s", message)
	}
	return nil
}

// asked words the request for a message.
func (p *planner) asked() string {
	what := "the driver alone"
	if len(p.Request.Devices) > 0 {
		what = fmt.Sprintf("%.200q", strings.Join(p.Request.Devices, ","))
	}
	return fmt.Sprintf("%s asks for %s", p.Request.Origins["devices"], what)
}

var errNoGPU = errors.New("the driver is loaded but finds no GPU; check `lspci -d 10de:` and the kernel log")

// absent tells a host without GPUs from one whose driver is broken.
func absent(err error) bool {
	return errors.Is(err, driver.ErrAbsent) || errors.Is(err, errNoGPU) ||
		errors.Is(err, nvml.ErrNoLibrary) || errors.Is(err, nvml.ErrNotLoaded)
}

// withoutDriver drops the driver from the plan, for an optional request. The
// notes from planGPUs go with it, and those about the request stay.
func (p *planner) withoutDriver(why error) {
	p.driver, p.driverFiles, p.GPUs, p.Nodes = nil, nil, nil, nil
	p.DriverVersion, p.CUDAVersion = "", ""
	p.Warnings = slices.DeleteFunc(p.Warnings, func(n Note) bool {
		return slices.Contains([]string{"gpu-failed", "mig-no-instance", "driver-part-missing", "cuda-visible-devices"}, n.Code)
	})
	p.Skipped = slices.DeleteFunc(p.Skipped, func(n Note) bool { return n.Code == "driver" })
	p.warn("no-gpu", "starting without a GPU, as the request is optional: %v", why)
}

// capabilities returns the request's, and the further names that select driver files.
func (p *planner) capabilities() []string {
	wanted := slices.Clone(p.Request.Capabilities)
	if p.Request.GDS {
		wanted = append(wanted, driver.GDS)
	}
	if p.Request.CSVMounts {
		wanted = append(wanted, driver.AllLists)
	}
	return wanted
}

func (p *planner) planGPUs() error {
	host := p.host.driverHost(p.dryRun)
	if p.noWait {
		host.BeforeModprobe = wouldWait
	}
	wanted := p.capabilities()
	used := wanted
	// The hook binds the files, and so it checks them. A rootless one may be unable to renew the memo.
	if p.editsSpec && !p.dryRun && !p.host.rootless {
		used = nil
	}
	d, err := host.FindFor(used)
	p.lap("driver")
	if err != nil {
		return refuse("driver", err)
	}
	// A start stops before it loads a module, which could fail for the same cause
	// and not say so. A dry run goes on, as it also describes running containers.
	mismatch := refuse("driver", d.CheckVersions(wanted))
	if mismatch != nil && !p.dryRun {
		return mismatch
	}
	return cmp.Or(mismatch, p.planWithDriver(host, d, wanted))
}

// planWithDriver finds the GPUs, their nodes, and the files of the wanted capabilities.
func (p *planner) planWithDriver(host driver.Host, d *driver.Driver, wanted []string) error {
	inventory, err := p.recall(d)
	p.lap("inventory")
	if err != nil {
		return refuse("driver", err)
	}
	if err := p.grantGPUs(inventory); err != nil {
		return refuse("device", err)
	}
	p.DriverVersion, p.CUDAVersion = inventory.DriverVersion, inventory.CUDAVersion
	if err := p.checkRequirements(); err != nil {
		return refuse("requirement", err)
	}

	r := &p.Request
	p.nodeRequest = driver.NodeRequest{
		Capabilities: wanted, GPUs: p.GPUs, MIGConfig: r.MIGConfig, MIGMonitor: r.MIGMonitor, IMEXChannels: r.IMEXChannels,
		NVSwitch: r.NVSwitch, GDS: r.GDS, GDRCopy: r.GDRCopy, MOFED: r.MOFED, DryRun: p.dryRun,
	}
	// A dry run must not refuse over a node that a real start would make.
	host.LoadModules = p.host.Settings.Driver.LoadModules
	nodes, skipped, err := host.Nodes(d, p.nodeRequest)
	if err != nil {
		return refuse("device", err)
	}
	p.driver, p.Nodes = d, nodes
	if err := p.checkCDINodes(); err != nil {
		return refuse("device", err)
	}
	p.adoptGroups()
	files, more := d.Select(wanted)
	if profile, ok := d.Profile(wanted, p.GPUs); ok {
		files = append(files, profile)
	}
	p.driverFiles = files
	p.noteSkipped(slices.Concat(skipped, more))
	p.checkCUDAVisibleDevices()
	p.lap("nodes")
	return nil
}

// noteSkipped reports the parts of the driver that the container does not get.
func (p *planner) noteSkipped(parts []driver.Skip) {
	for _, s := range parts {
		if s.Warn {
			p.warn("driver-part-missing", "%s: %s", s.Name, s.Reason)
		} else {
			p.skip("driver", "%s: %s", s.Name, s.Reason)
		}
	}
}

func (p *planner) recall(d *driver.Driver) (*nvml.Inventory, error) {
	if d.NVML == "" {
		return integratedGPU(), nil
	}
	probe, err := p.host.probe(d)
	if err != nil {
		return nil, err
	}
	probe.Before = p.beforeProbe
	if p.noWait {
		probe.Before = wouldWait
	}
	// A failed or unknown GPU may be back, so a request for one asks again.
	return probe.Recall(p.host.memo(p.dryRun || p.noWait), func(inventory *nvml.Inventory) bool {
		_, _, err := p.selectRequested(inventory)
		return err == nil
	})
}

func (p *planner) checkRequirements() error {
	hosts := []spec.Facts{{CUDA: p.CUDAVersion, Driver: p.DriverVersion}}
	for i, gpu := range p.GPUs {
		facts := spec.Facts{CUDA: p.CUDAVersion, Driver: p.DriverVersion, Arch: gpu.ComputeCapability, Brand: gpu.BrandName()}
		if i == 0 {
			hosts[0] = facts
		} else if !slices.Contains(hosts, facts) {
			hosts = append(hosts, facts)
		}
	}
	for _, requirement := range p.Request.Requirements {
		for _, facts := range hosts {
			if err := requirement.Check(facts); err != nil {
				return err
			}
		}
	}
	return nil
}

// adoptGroups gives a node that only a group may use to the process's own
// group. Adding the process to the host's group would also let it into that
// group's files in a volume. A node that the process can use already keeps its
// group, which may be that of a user whom the process later becomes.
func (p *planner) adoptGroups() {
	user := p.bundle.Config.Process.User
	for i := range p.Nodes {
		n := &p.Nodes[i]
		usable := n.Mode&0o006 == 0o006 || n.UID == user.UID || slices.Contains(user.AdditionalGids, n.GID)
		if p.host.Settings.Devices.ProcessGroup && n.Mode&0o060 != 0 && !usable {
			n.GID = user.GID
		}
	}
}
