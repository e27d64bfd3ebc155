package hook

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/hook/internal/driver"
	"github.com/gpuhook/gpuhook/hook/internal/rootfs"
	"github.com/gpuhook/gpuhook/nvml"
	"github.com/gpuhook/gpuhook/spec"
)

// Foreign is work that someone else's CDI spec leaves to its hooks. That spec
// has already given the container its nodes, and mounted the driver's files.
type Foreign struct {
	Links []Link
	// Chmod lists files that get the permission bits in Mode.
	Chmod []string
	Mode  uint32
	// MaskParams keeps the driver's libraries from making nodes.
	MaskParams bool
	// Profile limits EGL and Vulkan to the GPUs whose nodes the container has.
	Profile bool
	// LibraryDirs holds mounted libraries, which the loader is then told of.
	LibraryDirs []string
	// ForwardCompat lets the image's compat libraries win over those, where they fit.
	ForwardCompat bool
}

// Each of these is a tmpfs for a file that is bound elsewhere. Neither is a
// folder by which Prepare knows its own work.
const (
	foreignLoaderDir = "/dev/gpuhook-loader"
	foreignParamsDir = "/dev/gpuhook-params"
)

// Serve does the work of a foreign spec's hook, under the rules of Prepare:
// only a loader that cannot find the driver stops the start. The Host must
// have been loaded for spec.CreateContainer, where such hooks run.
func (h *Host) Serve(b *spec.Bundle, f Foreign) (*Plan, error) {
	if h.options.Stage != spec.CreateContainer {
		return nil, errors.New("serve a CDI hook: the stage must be createContainer")
	}
	p := h.newPlanner(b)
	err := h.enter(Container{Bundle: b}, func(at entered) error {
		p.root, p.ids = at.root, at.ids
		a := p.newApplier()
		defer a.close()
		for _, l := range f.Links {
			a.extra("link", a.linkOutside(l))
		}
		for _, file := range f.Chmod {
			// In a volume, such as the host's own /dev, the modes are the user's.
			if err := p.root.Chmod(file, f.Mode); !errors.Is(err, unix.ENOENT) && !errors.Is(err, rootfs.ErrForeign) {
				a.extra("node-mode", err)
			}
		}
		if f.MaskParams && p.mayMaskProc() {
			a.extra("proc", a.maskParams())
		}
		if f.Profile {
			a.extra("driver-part-missing", a.writeProfile())
		}
		if len(f.LibraryDirs) > 0 {
			if err := a.serveLoader(f); err != nil {
				return fmt.Errorf("the loader cannot be told of the driver: %w", err)
			}
		}
		return a.seal()
	})
	return p.Plan, err
}

// gpuNodes returns the GPUs whose nodes the container has, known only by their minors.
func (p *planner) gpuNodes() []nvml.GPU {
	var gpus []nvml.GPU
	names, _ := p.root.List("/dev", 1<<16)
	for _, name := range names {
		number, ok := strings.CutPrefix(name, "nvidia")
		if minor, err := strconv.ParseUint(number, 10, 8); ok && err == nil && p.stat("/dev/"+name).Mode&unix.S_IFMT == unix.S_IFCHR {
			gpus = append(gpus, nvml.GPU{Minor: int(minor)})
		}
	}
	return gpus
}

func (a *applier) writeProfile() error {
	gpus := a.gpuNodes()
	if len(gpus) == 0 {
		return nil
	}
	profile, _ := (&driver.Driver{Platform: driver.Linux}).Profile([]string{"graphics"}, gpus)
	return a.bindFile(File{Path: profile.Path, Content: profile.Content})
}

// maskParams covers only that file. The rest of the folder stays, since a
// foreign spec does not say which MIG instances it grants.
func (a *applier) maskParams() error {
	const name = "params"
	if file := "/proc/driver/nvidia/" + name; !a.exists(file) || a.root.IsOurTmpfs(file) {
		return nil
	}
	files, err := driver.ProcMask(driver.NodeRequest{})
	i := slices.IndexFunc(files, func(f driver.ProcFile) bool { return f.Path == name })
	if i < 0 {
		return err
	}
	proc, err := a.root.OpenProcDriver()
	if proc == nil {
		return err
	}
	defer proc.Close()
	if err := a.mountTmpfs(foreignParamsDir); err != nil {
		return err
	}
	ours := a.dirs[foreignParamsDir]
	if err := ours.WriteFile(name, files[i].Content); err != nil {
		return err
	}
	return proc.BindFrom(name, ours, name, rootfs.ReadExecute)
}
