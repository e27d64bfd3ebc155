//go:build cgo

package query

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/NVIDIA/go-nvml/pkg/dl"
	gonvml "github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gpuhook/gpuhook/nvml/internal/survey"
	"github.com/gpuhook/gpuhook/nvml/internal/wire"
)

const soname = "libnvidia-ml.so.1"

// session is a loaded NVML. To call a function that it lacks ends the process,
// so each call is preceded by has, or goes through ask.
type session struct {
	file *dl.DynamicLibrary
	api  gonvml.Interface
}

func (s *session) has(symbols ...string) bool {
	return !slices.ContainsFunc(symbols, func(name string) bool { return s.file.Lookup(name) != nil })
}

// ask runs a query that the library may lack. symbol is the function that the query calls.
func ask[T any](s *session, symbol string, query func() (T, gonvml.Return)) (answer T, _ gonvml.Return) {
	if !s.has(symbol) {
		return answer, gonvml.ERROR_FUNCTION_NOT_FOUND
	}
	return query()
}

func (s *session) open(path string) (o survey.Opening) {
	if o.Library, o.Failure = s.load(path); o.Failure != nil {
		return o
	}
	var version, count gonvml.Return
	ret := s.start()
	if ret == gonvml.SUCCESS {
		o.DriverVersion, version = s.api.SystemGetDriverVersion()
		o.Count, count = s.api.DeviceGetCount()
		ret = cmp.Or(version, count)
	}
	if ret != gonvml.SUCCESS {
		return survey.Opening{Failure: s.explain(ret, o.Library)}
	}
	// Unlike its successor, this call also answers on a host without libcuda.
	if v, ret := ask(s, "nvmlSystemGetCudaDriverVersion", s.api.SystemGetCudaDriverVersion); ret == gonvml.SUCCESS {
		o.CUDAVersion = fmt.Sprintf("%d.%d", v/1000, v%1000/10)
	}
	return o
}

// load opens the library ahead of go-nvml, which drops the loader's reason for
// a failure. It returns the file's real path.
func (s *session) load(path string) (string, *wire.Failure) {
	name := cmp.Or(path, soname)
	s.file = dl.New(name, dl.RTLD_LAZY|dl.RTLD_GLOBAL)
	if err := s.file.Open(); err != nil {
		// dlopen gives no errno, so its text is all that tells a missing library from a
		// broken one. It reports a missing dependency under that dependency's name.
		absent := strings.HasPrefix(err.Error(), soname+": cannot open shared object file: No such file")
		if path != "" {
			_, err := os.Stat(path)
			absent = errors.Is(err, fs.ErrNotExist)
		}
		if absent {
			return "", wire.Failf(wire.NoLibrary, "%s was not found: install the NVIDIA driver with its NVML library, then run ldconfig", name)
		}
		return "", wire.Failf(wire.Other, "%s does not load: %v: reinstall the NVIDIA driver", name, err)
	}
	file, err := s.file.Path()
	if err == nil {
		file, err = filepath.EvalSymlinks(file)
	}
	if err != nil {
		return "", wire.Failf(wire.Other, "locate %s: %v", name, err)
	}
	for _, symbol := range [...]string{
		"nvmlInit_v2", "nvmlErrorString", "nvmlSystemGetDriverVersion",
		"nvmlDeviceGetCount_v2", "nvmlDeviceGetHandleByIndex_v2", "nvmlDeviceGetUUID",
	} {
		if !s.has(symbol) {
			return "", wire.Failf(wire.Other, "%s has no %s, so it is not a usable NVML: reinstall the NVIDIA driver", file, symbol)
		}
	}
	s.api = gonvml.New(gonvml.WithLibraryPath(name))
	return file, nil
}

func (s *session) start() gonvml.Return {
	if s.has("nvmlInitWithFlags") {
		ret := s.api.InitWithFlags(gonvml.INIT_FLAG_NO_GPUS)
		if !unsupported(ret) && ret != gonvml.ERROR_INVALID_ARGUMENT {
			return ret
		}
	}
	return s.api.Init()
}

func unsupported(ret gonvml.Return) bool {
	return ret == gonvml.ERROR_NOT_SUPPORTED || ret == gonvml.ERROR_FUNCTION_NOT_FOUND
}

func forbidden(ret gonvml.Return) bool {
	return ret == gonvml.ERROR_NO_PERMISSION || ret == gonvml.ERROR_OPERATING_SYSTEM
}

func quote(ret gonvml.Return) string { return fmt.Sprintf("NVML says %q (code %d)", ret.Error(), ret) }

// explain says why NVML did not start. Its code alone can mislead: a node that
// it cannot open comes back as an unknown error, or as a driver not loaded.
func (s *session) explain(ret gonvml.Return, file string) *wire.Failure {
	const control = "/dev/nvidiactl"
	host := survey.Live()
	module := host.Proc.ModuleVersion()
	switch obstacle := host.Obstacle(control); {
	case ret == gonvml.ERROR_LIB_RM_VERSION_MISMATCH:
		return wire.Failf(wire.Mismatch, "driver/library version mismatch: the kernel module is version %s and %s is version %s: "+
			"reboot, or reload the nvidia modules, to finish the driver's upgrade", cmp.Or(module, "unknown"), file, s.version(file))
	case ret == gonvml.ERROR_DRIVER_NOT_LOADED && module == "":
		return wire.Failf(wire.NotLoaded, "the nvidia kernel module is not loaded: run \"modprobe nvidia\" as root, and see dmesg if that fails")
	case obstacle != "":
		return wire.Failf(wire.Permission, "%s", obstacle)
	case forbidden(ret):
		return wire.Failf(wire.Permission, "no permission to use the driver: %s, and %s: check the device cgroup, SELinux and AppArmor",
			quote(ret), host.Describe(control))
	case ret == gonvml.ERROR_DRIVER_NOT_LOADED:
		// Not NotLoaded, which lets a container start without GPUs: this driver is broken.
		return wire.Failf(wire.Other, "%s, yet module %s is running, and %s: run nvidia-smi as root to create the nodes, and see dmesg if that fails",
			quote(ret), module, host.Describe(control))
	}
	return wire.Failf(wire.Other, "start NVML: %s: see nvidia-smi and dmesg", quote(ret))
}

// version returns the library's driver version.
func (s *session) version(file string) string {
	if _, suffix, _ := strings.Cut(filepath.Base(file), ".so."); strings.Contains(suffix, ".") {
		return suffix
	}
	if v, ret := ask(s, "nvmlSystemGetNVMLVersion", s.api.SystemGetNVMLVersion); ret == gonvml.SUCCESS {
		_, v, _ = strings.Cut(v, ".") // CUDA's major version comes first.
		return v
	}
	return "unknown"
}
