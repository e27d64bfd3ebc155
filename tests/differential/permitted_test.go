package differential

import (
	"regexp"
	"slices"
	"strings"

	"github.com/gpuhook/gpuhook/tests/simhost"
)

// permitted is every way in which a run with a GPU may differ from one without.
// docs/requests.md lists the same, so change the two together.
var permitted = []struct {
	reason string
	// file accepts a difference in the layer or a volume.
	file func(*comparison, mismatch) bool
	// variables may be in the environment, where the container does not set them.
	variables []string
	// only limits the variables to one entry point.
	only simhost.Door
}{
	{
		reason:    "The request itself is made with variables.",
		variables: []string{"NVIDIA_VISIBLE_DEVICES", "NVIDIA_DRIVER_CAPABILITIES", "GPUHOOK_CACHE", "GPUHOOK_NVTX"},
	},
	{
		reason:    "The shim sets variables without which TorchInductor or Triton would fail.",
		variables: []string{"USER", "TORCHINDUCTOR_CACHE_DIR", "TRITON_LIBCUDA_PATH"}, only: simhost.Shim,
	},
	{
		reason: "The layer gets links to the driver, the loader's files, copies of the NVTX headers, and the directories for those.",
		file: func(_ *comparison, m mismatch) bool {
			// A directory that is there before the script makes it also gets what an earlier "chown -R" gave.
			return isGPUFile(m) || m.holdsGPU && (m.plain == file{} || m.plain.kind == directory && !m.inImage)
		},
	},
	{
		reason: "PyTorch does not make the directories above a kernel cache that a variable names.",
		file:   func(c *comparison, m mismatch) bool { return c.kernelCache[m.path] && isProvided(m) },
	},
	{
		reason: "A cache or temporary directory that the process could not make or write is made for it, or handed to it if it is empty.",
		file:   func(c *comparison, m mismatch) bool { return c.unwritable[m.path] && isProvided(m) },
	},
	{
		reason: "A script that failed on such a directory goes on with a GPU, and so writes more files.",
		file:   func(c *comparison, m mismatch) bool { return c.rescued && m.plain == file{} },
	},
	{
		// What is written there must be in the store instead: see walk.stored.
		reason: "Each directory of a shared cache is a mount point, so it and those above it exist from the start.",
		file:   func(c *comparison, m mismatch) bool { return c.mountPoints[m.path] && isProvided(m) },
	},
}

// unwritableError matches the failures from which a GPU request may rescue a script.
var unwritableError = regexp.MustCompile(`Permission denied|Read-only file system|No usable temporary directory`)

const (
	// driverDir is the mount point of the driver's files.
	driverDir = "/.gpuhook"
	headerDir = "/usr/local/include/nvtx3"
)

// loaderFiles list the driver's libraries. ldconfig writes the last one, with their inodes.
var loaderFiles = []string{"/etc/ld.so.cache", "/etc/ld.so.conf.d/0-gpuhook.conf", "/var/cache/ldconfig/aux-cache"}

// isGPUFile accepts a link or a header only where the run without a GPU has nothing, so that none stands in for a script's file.
func isGPUFile(m mismatch) bool {
	if slices.Contains(loaderFiles, m.path) {
		return m.gpu.kind == "file"
	}
	// A script that writes over a header which its group may write leaves that file's owner and mode.
	if within(m.path, headerDir) && m.gpu.kind == "file" && m.gpu.content == m.plain.content && m.gpu.mode&0o020 != 0 {
		return true
	}
	return m.plain == file{} && (m.gpu.kind == link && within(m.gpu.content, driverDir) ||
		m.gpu.kind == directory && (m.path == driverDir || m.path == headerDir) || m.gpu.kind == "file" && within(m.path, headerDir))
}

// isProvided accepts a directory that is extra, or has another owner or mode, unless
// that opens it to more users than the one above it. Its files are compared one by one.
func isProvided(m mismatch) bool {
	mode := m.gpu.mode
	return m.gpu.kind == directory && (m.plain == file{} || m.plain.kind == directory) &&
		(mode&0o002 == 0 || mode == m.parent.mode || mode == m.plain.mode)
}

func (c *comparison) permitsFile(m mismatch) bool {
	for _, p := range permitted {
		if p.file != nil && p.file(c, m) {
			return true
		}
	}
	return false
}

// withoutAddedVariables drops the lines that env(1) prints for the permitted variables.
func (c *comparison) withoutAddedVariables(gpu, plain string) string {
	var kept strings.Builder
	for line := range strings.Lines(gpu) {
		name, _, _ := strings.Cut(line, "=")
		added := false
		for _, p := range permitted {
			added = added || slices.Contains(p.variables, name) && (p.only == "" || p.only == c.via.Door)
		}
		if !added || strings.Contains("\n"+plain, "\n"+name+"=") {
			kept.WriteString(line)
		}
	}
	return kept.String()
}
