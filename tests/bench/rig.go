package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/tests/assets"
	"github.com/gpuhook/gpuhook/tests/simgpu"
	"github.com/gpuhook/gpuhook/tests/simhost"
)

// startPrograms are the programs of a gpuhook build that a container's start runs.
var startPrograms = []string{"gpuhook-runtime", "gpuhook-prestart", "gpuhook-nvml"}

// peerPrograms are what the toolkit needs for its default mode.
var peerPrograms = []string{"nvidia-container-runtime", "nvidia-ctk", "nvidia-cdi-hook"}

// A rig is a simulated host that is ready for measurements.
type rig struct {
	*simhost.Host
	runtime simhost.Runtime
	// disk is the machine's directory behind /bundles, if there is one.
	disk string
}

func newRig(o options, cgroups simhost.Cgroups, kind hostKind) (_ *rig, err error) {
	machine := simgpu.WithGPUs(kind.gpuCount())
	machine.DRI, machine.Modeset = true, true
	if machine.DriverVersion, err = simhost.DriverVersion(); err != nil {
		return nil, err
	}
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	h, err := simhost.New(simhost.Options{Cgroups: cgroups, Machine: &machine, NoPrograms: true, Layers: []*assets.Asset{assets.Time}})
	if err != nil {
		return nil, err
	}
	r := &rig{Host: h, runtime: o.runtime}
	errs := []error{h.CopyIn(self, timerPath), h.WriteFile(volume, "", 0o644), r.installBuild(o, kind), r.installIdle()}
	if o.peer != "" {
		for _, name := range peerPrograms {
			errs = append(errs, h.CopyIn(filepath.Join(o.peer, name), "/usr/bin/"+name))
		}
	}
	// The wrappers prefer runc to crun wherever they find it, so it has to go.
	if o.runtime == simhost.Crun {
		_, err := h.Sh("rm -f /usr/bin/runc /usr/sbin/runc")
		errs = append(errs, err)
	}
	if kind.onDisk {
		errs = append(errs, r.mountDisk())
	}
	if err := errors.Join(errs...); err != nil {
		return nil, errors.Join(err, r.close())
	}
	return r, nil
}

// installBuild copies gpuhook's programs into the host. Both builds are copied,
// because the file system that a program is on affects how fast it starts.
func (r *rig) installBuild(o options, kind hostKind) error {
	dir := o.against
	if !kind.otherBuild {
		checkout, err := assets.Checkout()
		if err != nil {
			return err
		}
		dir = filepath.Join(checkout, "bin")
	}
	for _, name := range startPrograms {
		if err := r.CopyIn(filepath.Join(dir, name), simhost.BinDir+"/"+name); err != nil {
			return fmt.Errorf("install the programs of %s: %w", dir, err)
		}
	}
	return nil
}

func (r *rig) mountDisk() error {
	cache, err := assets.Cache()
	if err != nil {
		return err
	}
	if r.disk, err = os.MkdirTemp(cache, "bench-"); err != nil {
		return err
	}
	tree, err := unix.OpenTree(unix.AT_FDCWD, r.disk, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("open_tree", err)
	}
	defer unix.Close(tree)
	return r.Do(func() error {
		// The mount must be private, or the host's mounts would appear on the machine.
		return cmp.Or(os.Mkdir("/bundles", 0o755),
			os.NewSyscallError("mount_setattr", unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Propagation: unix.MS_PRIVATE})),
			os.NewSyscallError("move_mount", unix.MoveMount(tree, "", unix.AT_FDCWD, "/bundles", unix.MOVE_MOUNT_F_EMPTY_PATH)))
	})
}

func (r *rig) close() error { return errors.Join(r.Close(), os.RemoveAll(r.disk)) }

// runtimeDir returns a directory that holds the chosen runtime and no other.
func (r *rig) runtimeDir() string { return "/usr/libexec/runtimes/" + string(r.runtime) }

// program returns the path that an engine would call as its runtime.
func (r *rig) program(e entryPoint) string {
	switch e {
	case shim, otherShim:
		return simhost.BinDir + "/gpuhook-runtime"
	case baseline:
		return idlePath
	case toolkit:
		return "/usr/bin/" + peerPrograms[0]
	}
	return "/usr/bin/" + string(r.runtime)
}

// newBundle gives the workload a fresh layer, as an engine does for each container.
func (r *rig) newBundle(w *workload, e entryPoint) (*simhost.Bundle, error) {
	b, err := r.NewBundle(simhost.BundleOptions{Image: w.image})
	if err != nil {
		return nil, err
	}
	w.fillSpec(b.Spec)
	var via simhost.Via
	if e.isHook() {
		via.Door = simhost.Prestart // This is how "docker run --gpus" registers it.
	}
	if err := b.WriteSpec(via); err != nil || e != baseline {
		return b, err
	}
	return b, r.editForBaseline(b)
}

// editOnly runs a wrapper's create with true(1) for its runtime, and returns the spec that it left.
func (r *rig) editOnly(b *simhost.Bundle, wrapper ...string) (config string, err error) {
	const stubDir = "/tmp/stub"
	if _, err := r.Sh("mkdir -p " + stubDir + "; ln -sf /bin/true " + stubDir + "/runc"); err != nil {
		return "", err
	}
	result, err := r.Run(simhost.Cmd{
		Args: append(wrapper, "create", "--bundle", b.Dir, b.ID), Env: []string{"PATH=" + stubDir + ":/usr/bin"},
	})
	if err = cmp.Or(err, result.Err()); err != nil {
		return "", err
	}
	return r.ReadFile(b.Dir + "/config.json")
}

// remove deletes a bundle. Every start copies the host's mount table, so that must not grow.
func (r *rig) remove(b *simhost.Bundle) error {
	return r.Do(func() error {
		return cmp.Or(os.NewSyscallError("unmount", unix.Unmount(b.Rootfs, 0)), os.RemoveAll(b.Dir))
	})
}

// A sample is one run of a workload.
type sample struct {
	timing
	nvmlInits int
}

// start runs a workload once, and fails unless every container got what it should.
func (r *rig) start(w *workload, e entryPoint) (s sample, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("%s, %s: %w", w.name, e, err)
		}
	}()
	j := job{AtOnce: max(w.atOnce, 1)}
	for range max(w.starts, 1) {
		b, bundleErr := r.newBundle(w, e)
		if bundleErr != nil {
			return s, bundleErr
		}
		defer func() { err = cmp.Or(err, r.remove(b)) }()
		call := func(args ...string) []string {
			return slices.Concat([]string{r.program(e), "--log", b.Dir + "/log.json", "--log-format", "json"}, args, []string{b.ID})
		}
		j.Containers = append(j.Containers, calls{call("create", "--bundle", b.Dir), call("start"), call("delete")})
	}
	err = r.Do(func() error {
		if w.cold && e.usesGPUHook() {
			if err := os.RemoveAll("/run/gpuhook"); err != nil {
				return err
			}
		}
		return os.Truncate(simgpu.InitLog, 0)
	})
	if err != nil {
		return s, err
	}
	if s.timing, err = r.time(j); err != nil {
		return s, err
	}
	for _, output := range s.Outputs {
		if output != w.expected(e) {
			return s, fmt.Errorf("the container printed %q, want %q", output, w.expected(e))
		}
	}
	inits, err := r.ReadFile(simgpu.InitLog)
	s.nvmlInits = strings.Count(inits, "\n")
	return s, err
}

func (r *rig) time(j job) (t timing, err error) {
	input, err := json.Marshal(j)
	if err != nil {
		return t, err
	}
	// The wrappers search PATH, and must find the chosen runtime first.
	path := "PATH=" + r.runtimeDir() + ":/usr/sbin:/usr/bin"
	result, err := r.Run(simhost.Cmd{Args: []string{timerPath}, Env: []string{path}, Stdin: bytes.NewReader(input)})
	if err = cmp.Or(err, result.Err()); err != nil {
		return t, err
	}
	return t, json.Unmarshal([]byte(result.Stdout), &t)
}
