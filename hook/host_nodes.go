package hook

import (
	"path/filepath"

	"github.com/gpuhook/gpuhook/hook/internal/devcgroup"
	"github.com/gpuhook/gpuhook/hook/internal/driver"
)

// hostNodes is the hook's work in the host's /dev. Only the hook sees all of a
// container, so the other entry points leave that directory alone: what they
// accept may still be refused.
type hostNodes struct {
	driver.Changes
	// ruled are the nodes that the spec allows by their numbers.
	ruled []Node
	// linked is set if one of those has just been given its link in /dev/char.
	linked bool
}

// makeHostNodes makes the nodes and links that an accepted plan needs. They
// must exist before the plan is applied, as a container in a user namespace, or
// with the host's /dev as a volume, gets the host's own nodes.
func (p *planner) makeHostNodes(made *hostNodes) error {
	nodes, skipped, err := made.MakeNodes(p.Nodes)
	if err != nil {
		return refuse("device", err)
	}
	p.Nodes = nodes
	p.noteSkipped(skipped)

	numbers := map[[2]int64]bool{}
	for _, rule := range p.bundle.Config.Linux.Resources.Devices {
		if rule.Allow && rule.Type == "c" && rule.Major != nil && rule.Minor != nil {
			numbers[[2]int64{*rule.Major, *rule.Minor}] = true
		}
	}
	for _, n := range p.Nodes {
		if numbers[[2]int64{int64(n.Major), int64(n.Minor)}] {
			made.ruled = append(made.ruled, n)
		}
	}
	made.linked = made.LinkDevChar(made.ruled)
	return nil
}

// tellSystemd covers for a runtime that ran before the links in /dev/char were
// made, by this hook or by that of a container which starts at the same time.
// The runtime ran after config.json was written, so it saw any older link.
func (p *planner) tellSystemd(c devcgroup.Container, made *hostNodes) error {
	if len(made.ruled) == 0 || !c.UsesSystemd() {
		return nil
	}
	if !made.linked && !devcgroup.LinksChangedSince(filepath.Join(p.bundle.Dir, "config.json")) {
		return nil
	}
	return c.TellSystemd(cgroupDevices(made.ruled))
}

func cgroupDevices(nodes []Node) []devcgroup.Device {
	devices := make([]devcgroup.Device, len(nodes))
	for i, n := range nodes {
		devices[i] = devcgroup.Device{Major: n.Major, Minor: n.Minor}
	}
	return devices
}
