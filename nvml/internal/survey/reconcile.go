package survey

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/gpuhook/gpuhook/internal/timed"
	"github.com/gpuhook/gpuhook/nvml"
	"github.com/gpuhook/gpuhook/nvml/internal/procfs"
)

// reconcile checks NVML's list against the kernel module's. It names the GPUs
// that failed before NVML could, and puts back those that NVML left out: it
// does so with a GPU that did not start or that the device cgroup denies, and
// renumbers the rest, so that an index would name another GPU than it did.
//
// It relies on NVML's numbering GPUs in bus order.
func (h Host) reconcile(gpus []nvml.GPU, wait time.Duration) []nvml.GPU {
	addresses := h.Proc.Addresses()
	unclaimed := slices.Clone(addresses)
	for _, g := range gpus {
		switch i := slices.Index(unclaimed, g.PCIAddress); {
		case i >= 0:
			unclaimed = slices.Delete(unclaimed, i, i+1)
		case g.PCIAddress != "" || g.Error == "":
			return gpus // WSL and Tegra: there is nothing to compare with.
		}
	}

	var hidden []nvml.GPU
	// Only unclaimed GPUs are read, so a healthy host reads none.
	for i, card := range h.cards(unclaimed, wait) {
		if card.Excluded {
			continue
		}
		g := nvml.GPU{Minor: card.Minor, UUID: card.UUID, Name: card.Model, PCIAddress: unclaimed[i]}
		node := fmt.Sprint("/dev/nvidia", card.Minor)
		if g.Error = h.Obstacle(node); g.Error != "" {
			g.Fault = nvml.FaultPermission
		}
		if n := nameless(gpus, g.PCIAddress, addresses); n >= 0 && !h.confined(node) {
			g.Index, g.Error, g.Fault = gpus[n].Index, cmp.Or(g.Error, gpus[n].Error), cmp.Or(g.Fault, gpus[n].Fault)
			gpus[n] = g
		} else if card.Minor < 0 || h.exists(node) { // In a container, /proc also lists other containers' GPUs.
			g.Error = cmp.Or(g.Error, "the kernel module drives it but NVML does not list it: see dmesg, then reboot")
			hidden = append(hidden, g)
		}
	}
	if len(hidden) == 0 {
		return gpus
	}
	gpus = append(gpus, hidden...)
	slices.SortStableFunc(gpus, func(a, b nvml.GPU) int {
		return cmp.Compare(uint(slices.Index(addresses, a.PCIAddress)), uint(slices.Index(addresses, b.PCIAddress)))
	})
	for i := range gpus {
		gpus[i].Index = i
	}
	return gpus
}

// nameless returns the first GPU with no address, if address can be its own:
// if it does not come before that of the GPU ahead. Otherwise it returns -1.
func nameless(gpus []nvml.GPU, address string, order []string) int {
	n := slices.IndexFunc(gpus, func(g nvml.GPU) bool { return g.PCIAddress == "" })
	if n > 0 && slices.Index(order, address) < slices.Index(order, gpus[n-1].PCIAddress) {
		return -1
	}
	return n
}

// cards reads the GPUs' information files, giving up on those that block.
func (h Host) cards(addresses []string, wait time.Duration) []procfs.Card {
	cards := slices.Repeat([]procfs.Card{{Minor: -1}}, len(addresses))
	var readers sync.WaitGroup
	for i, address := range addresses {
		readers.Go(func() {
			if card, ok := timed.Call(wait, func() procfs.Card { return h.Proc.Card(address) }); ok {
				cards[i] = card
			}
		})
	}
	readers.Wait()
	return cards
}
