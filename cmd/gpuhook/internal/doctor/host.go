package doctor

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/cmd/gpuhook/internal/cdi"
	"github.com/gpuhook/gpuhook/hook"
	"github.com/gpuhook/gpuhook/internal/hostfile"
	"github.com/gpuhook/gpuhook/spec"
)

const settingsFile = "/etc/gpuhook/config.toml"

func (c *checker) checkSettings(context.Context) {
	s, err := &c.host.Settings, c.settingsError
	switch {
	case errors.Is(err, fs.ErrPermission) && plainUser():
		c.unseen("settings", "%v; the other checks assume the defaults", err)
	case err != nil:
		file := cmp.Or(c.fileThatSets(func(h *hook.Host) bool { return h.SettingsError != nil }), settingsFile)
		fix := edit(file)
		if _, err := os.Stat(file); err != nil {
			// There is nothing to edit. This shows each symlink on the way to the file.
			fix = "namei -l " + quote(file)
		}
		c.fail("settings", fix, "every request for a GPU is refused: %v", err)
	case s.File == "" && s.ToolkitFile == "":
		c.ok("settings", "there is no file, so the defaults apply")
	default:
		c.ok("settings", "read from %s", strings.Join(slices.DeleteFunc([]string{s.File, s.ToolkitFile}, func(f string) bool { return f == "" }), " and "))
	}
	for _, note := range s.Notes {
		c.warn("settings", edit(s.ToolkitFile), "%s", note)
	}
	if r := s.Request; r.Environment != spec.TrustAlways && !r.RefuseIgnored {
		c.warn("settings", edit(cmp.Or(s.File, settingsFile)), "[request] environment is %q, so a container that may not ask by --gpus or NVIDIA_VISIBLE_DEVICES "+
			"starts without a GPU, and only a log says why; to refuse it with the reason, set refuse-ignored = true under [request]", r.Environment)
	}
	if off := func(h *hook.Host) bool { return !h.Settings.Devices.EditCgroup }; off(c.host) && !plainUser() {
		c.warn("settings", edit(c.fileThatSets(off)), "[devices] edit-cgroup is off, or the toolkit's no-cgroups is on, so under the hook alone "+
			"containers get \"NVML: Unknown Error\"; rootless engines do not need that setting")
	}
}

// fileThatSets returns the toolkit's file if a setting or a fault shows when only
// that file is read, and otherwise gpuhook's own.
func (c *checker) fileThatSets(isSet func(*hook.Host) bool) string {
	s := &c.host.Settings
	if s.ToolkitFile != "" && isSet(hook.Load(hook.Options{ConfigFile: os.DevNull, ToolkitConfigFile: s.ToolkitFile})) {
		return s.ToolkitFile
	}
	return s.File
}

// checkHost checks what needs neither a driver nor an engine.
func (c *checker) checkHost(context.Context) {
	c.checkPrograms()
	c.checkCgroups()
	dir, reason, err := c.host.Headers()
	switch {
	case err == nil:
		c.ok("nvtx", "images without NVTX headers get %s, from %s", dir, reason)
	case c.host.Settings.NVTX.Folder != "":
		c.warn("nvtx", edit(c.host.Settings.File), "%v", err)
	default:
		c.warn("nvtx", install("gpuhook-nvtx"), "the host has no NVTX headers for images that lack them")
	}
}

var programs = [...]string{"gpuhook-prestart", "gpuhook-runtime", "gpuhook-nvml"}

func (c *checker) lacks(program string) bool {
	file, _ := c.host.Program(program) // An empty path is missing too.
	return unix.Access(file, unix.X_OK) != nil
}

func (c *checker) checkPrograms() {
	missing := slices.DeleteFunc(slices.Clone(programs[:]), func(name string) bool { return !c.lacks(name) })
	file, _ := c.host.Program(programs[0])
	if len(missing) > 0 {
		c.fail("programs", reinstall("gpuhook"), "%s lacks %s", filepath.Dir(file), strings.Join(missing, " and "))
	} else {
		c.ok("programs", "the hook, the shim and the NVML probe are in %s", filepath.Dir(file))
	}
}

func (c *checker) checkCgroups() {
	const root = "/sys/fs/cgroup"
	is := func(dir string, magic uint32) bool {
		var st unix.Statfs_t
		return unix.Statfs(dir, &st) == nil && uint32(st.Type) == magic
	}
	switch {
	case is(root, unix.CGROUP2_SUPER_MAGIC):
		c.ok("cgroup", "cgroup v2")
	case is(root+"/devices", unix.CGROUP_SUPER_MAGIC):
		c.ok("cgroup", "cgroup v1, with the devices controller")
	default:
		c.warn("cgroup", "sudo mount -t cgroup2 cgroup2 "+root, "%s has no cgroup that controls devices, so nothing keeps a container from other GPUs", root)
	}
}

func (c *checker) checkCDI(context.Context) {
	for _, dir := range cdi.Dirs() {
		entries, err := os.ReadDir(dir)
		for _, entry := range entries {
			if file := filepath.Join(dir, entry.Name()); errors.Is(unix.Access(file, unix.R_OK), fs.ErrPermission) {
				c.unseen("cdi", "%s, which only root can read", file)
			}
		}
		if errors.Is(err, fs.ErrPermission) {
			c.unseen("cdi", "%s, which only root can read", dir)
		}
	}
	specs := cdi.Inspect(c.host, cdi.Dirs())
	if len(specs) == 0 {
		c.ok("cdi", "no spec defines %s; only --device %[1]s=... needs one", cdi.Kind)
	}
	for _, s := range specs {
		const refresh = "sudo gpuhook cdi refresh"
		replace := "sudo rm " + quote(s.File) + " && " + refresh
		renew := replace
		if s.File == cdi.RefreshedFile {
			renew, replace = refresh, refresh
		} else if s.Ours {
			renew = "sudo gpuhook cdi generate --output " + quote(s.File)
		}
		switch {
		case s.Broken != "":
			c.fail("cdi", renew, "engines cannot read %s: %s", s.File, s.Broken)
		case s.Ours && s.Stale != "" && plainUser() && !c.seesEveryGPU():
			c.unseen("cdi", "whether %s fits the GPUs, which root can see", s.File)
		case s.Stale != "":
			c.fail("cdi", renew, "%s is stale: %s", s.File, s.Stale)
		case len(s.Conflicts) > 0 && s.File != cdi.RefreshedFile:
			level := c.warn
			// In one directory engines drop the device. Otherwise one file hides the other.
			if slices.ContainsFunc(s.Conflicts, func(other string) bool { return filepath.Dir(other) == filepath.Dir(s.File) }) {
				level = c.fail
			}
			level("cdi", replace, "%s defines the same devices as %s", s.File, strings.Join(s.Conflicts, " and "))
		case len(s.Conflicts) == 0:
			c.ok("cdi", "%s fits the host", s.File)
		}
	}
}

// checkToolkit finds the programs of NVIDIA's toolkit. The engines' checks find the entries that name them.
func (c *checker) checkToolkit(context.Context) {
	var theirs []string
	for _, name := range []string{
		"nvidia-container-runtime", "nvidia-container-runtime-hook", "nvidia-container-toolkit", "nvidia-container-cli", "nvidia-ctk", "nvidia-cdi-hook",
	} {
		if file := findProgram(name); file != "" && !c.isOurs(file) {
			theirs = append(theirs, file)
		}
	}
	if len(theirs) == 0 {
		c.ok("toolkit", "no program of NVIDIA's container toolkit is left")
		return
	}
	c.warn("toolkit", install(compatPackage), "NVIDIA's container toolkit is still installed, and serves whatever calls it, such as `docker run --gpus`: %s", strings.Join(theirs, ", "))
}

const compatPackage = "gpuhook-nvidia-compat"

// isOurs reports whether a file is one of gpuhook's programs, under whatever name.
func (c *checker) isOurs(file string) bool {
	resolved, _ := filepath.EvalSymlinks(file)
	return slices.ContainsFunc(append(programs[:], "gpuhook"), func(name string) bool {
		own, _ := c.host.Program(name)
		return filepath.Base(resolved) == name || hostfile.Same(file, own)
	})
}

// findProgram also looks where a plain user's PATH does not.
func findProgram(name string) string {
	for _, candidate := range []string{name, "/usr/local/sbin/" + name, "/usr/local/bin/" + name, "/usr/sbin/" + name, "/usr/bin/" + name} {
		if file, err := exec.LookPath(candidate); err == nil {
			return file
		}
	}
	return ""
}
