package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/gpuhook/gpuhook/cmd/gpuhook/internal/page"
	"github.com/gpuhook/gpuhook/hook"
	"github.com/gpuhook/gpuhook/internal/hostfile"
	"github.com/gpuhook/gpuhook/nvml"
)

const persist = "sudo nvidia-smi --persistence-mode=1"

func (c *checker) checkDriver(context.Context) {
	found, err := c.host.Survey()
	if err != nil {
		otherwise := installDriver()
		if errors.Is(err, nvml.ErrMismatch) {
			otherwise = "sudo reboot"
		} else if movesDriver(c.host) {
			otherwise = edit(c.fileThatSets(movesDriver))
		}
		message, fix := splitAdvice(err, otherwise)
		c.fail("driver", fix, "%s", message)
		c.unseen("gpu", "the GPUs and their nodes, for want of a driver")
		return
	}
	if found.Version == "" {
		c.ok("driver", "a %s driver, under %s", found.Platform, found.Root)
	} else {
		c.ok("driver", "the kernel module and the libraries under %s are both %s", found.Root, found.Version)
	}
	for _, part := range found.Missing {
		c.warn("driver", installDriver(), "containers will lack %s", part)
	}
	c.checkNVML(found)
	c.checkNodes(found)
}

// movesDriver reports whether the settings look for the driver where no package puts it.
func movesDriver(h *hook.Host) bool { return cmp.Or(h.Settings.Driver.Root, "/") != "/" }

func (c *checker) checkNVML(found *hook.Survey) {
	inventory, err := found.Inventory, found.InventoryError
	switch {
	case errors.Is(err, nvml.ErrPermission) && plainUser():
		c.unseen("gpu", "the GPUs, which root can see: %v", err)
		return
	case err != nil && c.lacks("gpuhook-nvml"): // The check of the programs has the cause and the fix.
	case errors.Is(err, nvml.ErrDeadline):
		c.fail("nvml", persist, "%v; doctor's own limit is --timeout", err)
	case errors.Is(err, nvml.ErrMismatch):
		c.fail("nvml", "sudo reboot", "%v", err)
	case err != nil:
		c.fail("nvml", kernelLog, "%v", err)
	case found.Version != "" && inventory.DriverVersion != "" && inventory.DriverVersion != found.Version:
		c.fail("nvml", "sudo reboot", "NVML reports driver %s, but the kernel module is %s", inventory.DriverVersion, found.Version)
	case inventory.DriverVersion != "":
		c.ok("nvml", "NVML reports driver %s and CUDA %s", inventory.DriverVersion, cmp.Or(inventory.CUDAVersion, "of an unknown version"))
	}
	if err != nil {
		c.unseen("gpu", "the GPUs, for want of NVML")
		return
	}
	if len(inventory.GPUs) == 0 {
		c.fail("gpu", "lspci -d 10de:; "+kernelLog, "the driver is loaded but finds no GPU")
	}
	var idle []string
	working := 0
	for _, gpu := range inventory.GPUs {
		if c.checkGPU(gpu) {
			working++
			if !gpu.Persistence {
				idle = append(idle, fmt.Sprint(gpu.Index))
			}
		}
	}
	switch {
	case found.Platform != "linux" || working == 0: // WSL and Jetson have no such mode.
	case len(idle) > 0:
		c.warn("persistence", persist,
			"persistence mode is off on GPU %s, so the first use after a pause waits seconds for the driver; nvidia-persistenced can set it at each boot", strings.Join(idle, ", "))
	default:
		c.ok("persistence", "persistence mode is on")
	}
}

// forbidden tells a GPU that this user may not open from one that has failed.
func forbidden(gpu nvml.GPU) bool { return plainUser() && gpu.Fault == nvml.FaultPermission }

func (c *checker) seesEveryGPU() bool {
	inventory, err := c.host.Inventory()
	return !errors.Is(err, nvml.ErrPermission) && (err != nil || !slices.ContainsFunc(inventory.GPUs, forbidden))
}

func (c *checker) checkGPU(gpu nvml.GPU) (works bool) {
	name := strings.TrimSpace(fmt.Sprintf("GPU %d %s", gpu.Index, cmp.Or(gpu.UUID, gpu.PCIAddress)))
	switch {
	case forbidden(gpu):
		c.unseen("gpu", "%s, which root can see: %s", name, gpu.Error)
	case gpu.Fault == nvml.FaultNeedsReset:
		c.fail("gpu", fmt.Sprint("sudo nvidia-smi --gpu-reset --id=", cmp.Or(gpu.PCIAddress, fmt.Sprint(gpu.Index))), "%s has failed: %s", name, gpu.Error)
	case gpu.Error != "":
		c.fail("gpu", kernelLog, "%s has failed: %s", name, gpu.Error)
	case gpu.MIGEnabled && len(gpu.MIG) == 0:
		c.warn("gpu", fmt.Sprintf("sudo nvidia-smi --id=%d --multi-instance-gpu=0", gpu.Index),
			"%s is in MIG mode and has no instance, so CUDA cannot use it; create some, or leave that mode", name)
	case gpu.MIGEnabled:
		c.ok("gpu", "%s, %s, with %s", name, gpu.Name, page.Count(len(gpu.MIG), "MIG device"))
	default:
		c.ok("gpu", "%s, %s", name, gpu.Name)
	}
	return gpu.Error == ""
}

func (c *checker) checkNodes(found *hook.Survey) {
	nodes, err := found.Nodes, found.NodesError
	if err != nil {
		message, fix := splitAdvice(err, "")
		switch {
		case errors.Is(err, fs.ErrPermission):
			c.warn("nodes", "sudo chmod a+rw /dev/nvidiactl /dev/nvidia[0-9]* /dev/nvidia-uvm*", "rootless containers of this user will be refused: %v", err)
		case fix == "":
			c.fail("nodes", "ls -l /dev/nvidia*", "%s", message)
		case c.host.Settings.Driver.LoadModules:
			c.warn("nodes", fix, "%s; a start as root mends that, but a rootless one is refused", message)
		default:
			c.fail("nodes", fix, "%s; [driver] load-modules is off, so no start mends that", message)
		}
		c.unseen("dev-char", "the other nodes and the links in /dev/char, until that node is mended")
		return
	}
	var closed []string
	var first hook.Node
	for _, n := range nodes {
		if n.Mode&0o006 != 0o006 {
			if closed = append(closed, quote(n.HostPath)); len(closed) == 1 {
				first = n
			}
		}
	}
	// A Jetson's nodes always belong to the group video.
	if len(closed) > 0 && found.Platform == "linux" {
		c.warn("nodes", "sudo chmod a+rw "+strings.Join(closed, " "), "%s has mode %04o and group %d, so rootless containers and those in a user "+
			"namespace may get \"Insufficient Permissions\"; NVreg_DeviceFileMode=0666 makes the change last", first.HostPath, first.Mode, first.GID)
	} else {
		c.ok("nodes", "%s, with the driver's numbers", page.Count(len(nodes), "device node"))
	}
	c.checkDevChar(nodes)
}

// checkDevChar looks for the links by which systemd knows a unit's devices.
func (c *checker) checkDevChar(nodes []hook.Node) {
	if _, err := os.Stat("/run/systemd/system"); err != nil {
		c.ok("dev-char", "systemd is not running, so no link in /dev/char is needed")
		return
	}
	commands := []string{"sudo mkdir -p /dev/char"}
	for _, n := range nodes {
		link := fmt.Sprintf("/dev/char/%d:%d", n.Major, n.Minor)
		if !hostfile.Same(link, n.HostPath) {
			commands = append(commands, "sudo ln -sfn "+quote(n.HostPath)+" "+link)
		}
	}
	if len(commands) == 1 {
		c.ok("dev-char", "each node has its link in /dev/char")
		return
	}
	c.warn("dev-char", strings.Join(commands, " && "), "/dev/char lacks the link to %s, so `systemctl daemon-reload` can take a GPU from a container "+
		"that was given it with --device (\"NVML: Unknown Error\")", page.Count(len(commands)-1, "node"))
}
