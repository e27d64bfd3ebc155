package simhost

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/tests/assets"
)

const (
	// stage is where the new root is put together. It hides nothing that goes into it.
	stage = "/sys"
	// private holds the host's own machinery.
	private = "/.simhost"
)

// machineState is hidden from every host, so that results do not depend on what the machine has installed.
var machineState = []string{
	"/etc/gpuhook", "/usr/share/gpuhook", "/usr/bin/gpuhook*", "/var/*/gpuhook",
	"/etc/cdi", "/etc/docker", "/etc/containerd", "/etc/containers", "/etc/nvidia-container-*",
	"/var/lib/docker", "/var/lib/containerd", "/var/lib/containers",
	"/usr/bin/nvidia-container-*", "/usr/bin/nvidia-ctk", "/usr/bin/nvidia-cdi-hook",
}

// machineDriver is hidden from every host but one with MachineDriver.
var machineDriver = []string{
	"/usr/bin/nvidia-*", "/usr/lib/nvidia", "/usr/lib/firmware/nvidia", "/usr/include/nvtx3", "/opt/cuda",
	"/usr/lib/*-linux-gnu/*nvidia*", "/usr/lib/*-linux-gnu/libcuda*", "/usr/lib/*-linux-gnu/libnvcuvid*", "/usr/lib/*-linux-gnu/libnvoptix*",
}

// sources are the machine's folders that go into a host.
type sources struct {
	layers           []string
	cache, bin, nvtx string
}

func findSources(o Options) (src sources, err error) {
	layers := slices.Concat(o.Layers, []*assets.Asset{assets.Runc, assets.RuncCurrent, assets.Crun, assets.CrunOld})
	if o.Driver == SimulatedNVML || o.Driver == RealNVML {
		layers = append(layers, assets.Driver)
	}
	if err := assets.Fetch(layers...); err != nil {
		return src, err
	}
	for _, a := range layers {
		dir, err := a.Dir()
		if err != nil {
			return src, err
		}
		src.layers = append(src.layers, dir)
	}
	if !o.NoNVTX {
		if src.nvtx, err = assets.NVTX.Dir(); err != nil {
			return src, err
		}
	}
	if !o.NoPrograms {
		checkout, err := assets.Checkout()
		if err != nil {
			return src, err
		}
		src.bin = filepath.Join(checkout, "bin")
		if _, err := os.Stat(src.bin); err != nil {
			return src, fmt.Errorf("%w: run \"make build\" first", err)
		}
	}
	src.cache, err = assets.Cache()
	return src, err
}

// buildRoot fills the stage and makes it the root. Until then, paths outside the stage are the machine's.
func buildRoot(src sources, o Options) error {
	hidden := machineState
	if o.Driver != MachineDriver {
		hidden = slices.Concat(hidden, machineDriver)
	}
	whiteouts := stage + private + "/hidden"
	if err := writeWhiteouts(whiteouts, hidden); err != nil {
		return err
	}
	upper := stage + private + "/upper"
	for _, dir := range []string{"/usr", "/etc", "/var", "/opt"} {
		var lower []string
		if dir == "/usr" || dir == "/etc" {
			for _, layer := range src.layers {
				lower = append(lower, layer+dir)
			}
		}
		lower = slices.DeleteFunc(append(lower, whiteouts+dir, dir), func(dir string) bool {
			_, err := os.Stat(dir)
			return err != nil
		})
		if err := overlay(stage+dir, upper+dir, lower...); err != nil {
			return err
		}
	}
	if err := mount("tmpfs", stage+"/usr/local", "tmpfs", 0, "mode=755"); err != nil {
		return err
	}
	errs := []error{
		mount("tmpfs", stage+"/run", "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=755"),
		mountReadOnly("sysfs", stage+"/sys", "sysfs", 0),
		mountReadOnly(src.cache, stage+private+"/assets", "", unix.MS_BIND),
		buildDev(stage+"/dev", o.Driver == MachineDriver),
	}
	if src.bin != "" {
		errs = append(errs, overlay(stage+BinDir, upper+"/bin", src.bin))
	}
	if src.nvtx != "" {
		errs = append(errs, overlay(stage+"/usr/local/cuda-12.9", upper+"/cuda", src.nvtx), os.Symlink("cuda-12.9", stage+"/usr/local/cuda"))
	}
	for _, dir := range []string{"/home", "/root", "/tmp", "/run/lock", BinDir} {
		errs = append(errs, os.MkdirAll(stage+dir, 0o755))
	}
	for _, dir := range []string{"/bin", "/sbin", "/lib", "/lib64"} {
		errs = append(errs, os.Symlink("usr"+dir, stage+dir))
	}
	if err := errors.Join(append(errs, unix.Chmod(stage+"/tmp", 0o1777), os.Chdir(stage))...); err != nil {
		return err
	}
	if err := unix.PivotRoot(".", "."); err != nil {
		return os.NewSyscallError("pivot_root", err)
	}
	return errors.Join(os.NewSyscallError("unmount old root", unix.Unmount(".", unix.MNT_DETACH)), os.Chdir("/"))
}

// writeWhiteouts makes dir an overlay layer that hides whatever matches the patterns.
func writeWhiteouts(dir string, patterns []string) error {
	for _, pattern := range patterns {
		paths, err := filepath.Glob(pattern)
		if err != nil {
			return err
		}
		for _, path := range paths {
			// A folder here would hide a link of the same name, such as /var/run.
			if parent, _ := filepath.EvalSymlinks(filepath.Dir(path)); parent != filepath.Dir(path) {
				continue
			}
			if err := mknod(dir+path, 0); err != nil {
				return err
			}
		}
	}
	return nil
}

func buildDev(dev string, withMachineGPUs bool) error {
	if err := mount("tmpfs", dev, "tmpfs", unix.MS_NOSUID, "mode=755"); err != nil {
		return err
	}
	errs := []error{
		mount("devpts", dev+"/pts", "devpts", unix.MS_NOSUID|unix.MS_NOEXEC, "newinstance,ptmxmode=666,mode=620,gid=5"),
		mount("tmpfs", dev+"/shm", "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, ""),
		mount("mqueue", dev+"/mqueue", "mqueue", unix.MS_NOSUID|unix.MS_NODEV, ""),
	}
	for name, target := range map[string]string{
		"ptmx": "pts/ptmx", "fd": "/proc/self/fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2",
	} {
		errs = append(errs, os.Symlink(target, filepath.Join(dev, name)))
	}
	nodes := []string{"null", "zero", "full", "random", "urandom", "tty"}
	if withMachineGPUs {
		nodes = append(nodes, "nvidia*", "nvidia*/*", "dri/*")
	}
	for _, pattern := range nodes {
		paths, _ := filepath.Glob("/dev/" + pattern) // the patterns are well formed
		for _, path := range paths {
			var st unix.Stat_t
			if unix.Stat(path, &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFCHR {
				errs = append(errs, mknod(dev+strings.TrimPrefix(path, "/dev"), st.Rdev))
			}
		}
	}
	return errors.Join(errs...)
}

// mknod makes a character device that anyone may open, and its folder.
func mknod(path string, dev uint64) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if err := unix.Mknod(path, unix.S_IFCHR, int(dev)); err != nil {
		return &os.PathError{Op: "mknod", Path: path, Err: err}
	}
	if dev == 0 { // a whiteout
		return nil
	}
	return os.Chmod(path, 0o666)
}

// mount creates the folder target, unless something is there, and mounts on it.
func mount(source, target, fstype string, flags uintptr, data string) error {
	if _, err := os.Stat(target); err != nil {
		if err := os.MkdirAll(target, 0o755); err != nil {
			return err
		}
	}
	if err := unix.Mount(source, target, fstype, flags, data); err != nil {
		return fmt.Errorf("mount %s on %s (%s): %w", source, target, data, err)
	}
	return nil
}

// mountReadOnly makes the mount read-only, not the filesystem behind it.
func mountReadOnly(source, target, fstype string, flags uintptr) error {
	if err := mount(source, target, fstype, flags, ""); err != nil {
		return err
	}
	return mount("", target, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, "")
}

func overlay(target, upper string, lower ...string) error {
	if err := errors.Join(os.MkdirAll(upper, 0o755), os.MkdirAll(upper+".work", 0o755)); err != nil {
		return err
	}
	return mount("overlay", target, "overlay", 0,
		fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%[2]s.work", strings.Join(lower, ":"), upper))
}
