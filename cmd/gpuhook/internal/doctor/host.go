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
	"github.com/gpuhook/gpuhook/spec"
)

const settingsFile = "/etc/gpuhook/config.toml"

func (v *visit) checkSettings(context.Context) {
	s, err := &v.host.Settings, v.settingsError
	switch {
	case errors.Is(err, fs.ErrPermission) && plainUser():
		v.unseen("settings", "%v; the other checks assume the defaults", err)
	case err != nil:
		file := cmp.Or(v.fileThatSets(func(h *hook.Host) bool { return h.SettingsError != nil }), settingsFile)
		fix := edit(file)
		if _, err := os.Stat(file); err != nil {
			// There is nothing to edit. This shows each symlink on the way to the file.
			fix = "namei -l " + quote(file)
		}
		v.fail("settings", fix, "every request for a GPU is refused: %v", err)
	case s.File == "" && s.ToolkitFile == "":
		v.ok("settings", "there is no file, so the defaults apply")
	default:
		v.ok("settings", "read from %s", strings.Join(slices.DeleteFunc([]string{s.File, s.ToolkitFile}, func(f string) bool { return f == "" }), " and "))
	}
	for _, note := range s.Notes {
		v.warn("settings", edit(s.ToolkitFile), "%s", note)
	}
	if r := s.Request; r.Environment != spec.TrustAlways && !r.RefuseIgnored {
		v.warn("settings", edit(cmp.Or(s.File, settingsFile)), "[request] environment is %q, so a container that may not ask by --gpus or NVIDIA_VISIBLE_DEVICES "+
			"starts without a GPU, and only a log says why; to refuse it with the reason, set refuse-ignored = true under [request]", r.Environment)
	}
	if off := func(h *hook.Host) bool { return !h.Settings.Devices.EditCgroup }; off(v.host) && !plainUser() {
		v.warn("settings", edit(v.fileThatSets(off)), "[devices] edit-cgroup is off, or the toolkit's no-cgroups is on, so under the hook alone "+
			"containers get \"NVML: Unknown Error\"; rootless engines do not need that setting")
	}
}

// fileThatSets returns the toolkit's file if a setting or a fault shows when only
// that file is read, and otherwise gpuhook's own.
func (v *visit) fileThatSets(isSet func(*hook.Host) bool) string {
	s := &v.host.Settings
	if s.ToolkitFile != "" && isSet(hook.Load(hook.Options{ConfigFile: os.DevNull, ToolkitConfigFile: s.ToolkitFile})) {
		return s.ToolkitFile
	}
	return s.File
}

// checkHost checks what needs neither a driver nor an engine.
func (v *visit) checkHost(context.Context) {
	v.checkPrograms()
	v.checkCgroups()
	dir, reason, err := v.host.Headers()
	switch {
	case err == nil:
		v.ok("nvtx", "images without NVTX headers get %s, from %s", dir, reason)
	case v.host.Settings.NVTX.Folder != "":
		v.warn("nvtx", edit(v.host.Settings.File), "%v", err)
	default:
		v.warn("nvtx", install("gpuhook-nvtx"), "the host has no NVTX headers for images that lack them")
	}
}

var programs = [...]string{"gpuhook-prestart", "gpuhook-runtime", "gpuhook-nvml"}

func (v *visit) lacks(program string) bool {
	file, _ := v.host.Program(program) // An empty path is missing too.
	return unix.Access(file, unix.X_OK) != nil
}

func (v *visit) checkPrograms() {
	missing := slices.DeleteFunc(slices.Clone(programs[:]), func(name string) bool { return !v.lacks(name) })
	file, _ := v.host.Program(programs[0])
	if len(missing) > 0 {
		v.fail("programs", reinstall("gpuhook"), "%s lacks %s", filepath.Dir(file), strings.Join(missing, " and "))
	} else {
		v.ok("programs", "the hook, the shim and the NVML probe are in %s", filepath.Dir(file))
	}
}

func (v *visit) checkCgroups() {
	const root = "/sys/fs/cgroup"
	is := func(dir string, magic uint32) bool {
		var st unix.Statfs_t
		return unix.Statfs(dir, &st) == nil && uint32(st.Type) == magic
	}
	switch {
	case is(root, unix.CGROUP2_SUPER_MAGIC):
		v.ok("cgroup", "cgroup v2")
	case is(root+"/devices", unix.CGROUP_SUPER_MAGIC):
		v.ok("cgroup", "cgroup v1, with the devices controller")
	default:
		v.warn("cgroup", "sudo mount -t cgroup2 cgroup2 "+root, "%s has no cgroup that controls devices, so nothing keeps a container from other GPUs", root)
	}
}

func (v *visit) checkCDI(context.Context) {
	for _, dir := range cdi.Dirs() {
		entries, err := os.ReadDir(dir)
		for _, entry := range entries {
			if file := filepath.Join(dir, entry.Name()); errors.Is(unix.Access(file, unix.R_OK), fs.ErrPermission) {
				v.unseen("cdi", "%s, which only root can read", file)
			}
		}
		if errors.Is(err, fs.ErrPermission) {
			v.unseen("cdi", "%s, which only root can read", dir)
		}
	}
	specs := cdi.Inspect(v.host, cdi.Dirs())
	if len(specs) == 0 {
		v.ok("cdi", "no spec defines %s; only --device %[1]s=... needs one", cdi.Kind)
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
			v.fail("cdi", renew, "engines cannot read %s: %s", s.File, s.Broken)
		case s.Ours && s.Stale != "" && plainUser() && !v.seesEveryGPU():
			v.unseen("cdi", "whether %s fits the GPUs, which root can see", s.File)
		case s.Stale != "":
			v.fail("cdi", renew, "%s is stale: %s", s.File, s.Stale)
		case len(s.Conflicts) > 0 && s.File != cdi.RefreshedFile:
			level := v.warn
			// In one folder engines drop the device. Otherwise one file hides the other.
			if slices.ContainsFunc(s.Conflicts, func(other string) bool { return filepath.Dir(other) == filepath.Dir(s.File) }) {
				level = v.fail
			}
			level("cdi", replace, "%s defines the same devices as %s", s.File, strings.Join(s.Conflicts, " and "))
		case len(s.Conflicts) == 0:
			v.ok("cdi", "%s fits the host", s.File)
		}
	}
}

// checkToolkit finds the programs of NVIDIA's toolkit. The engines' checks find the entries that name them.
func (v *visit) checkToolkit(context.Context) {
	var theirs []string
	for _, name := range []string{
		"nvidia-container-runtime", "nvidia-container-runtime-hook", "nvidia-container-toolkit", "nvidia-container-cli", "nvidia-ctk", "nvidia-cdi-hook",
	} {
		if file := findProgram(name); file != "" && !v.isOurs(file) {
			theirs = append(theirs, file)
		}
	}
	if len(theirs) == 0 {
		v.ok("toolkit", "no program of NVIDIA's container toolkit is left")
		return
	}
	v.warn("toolkit", install(compatPackage), "NVIDIA's container toolkit is still installed, and serves whatever calls it, such as `docker run --gpus`: %s", strings.Join(theirs, ", "))
}

const compatPackage = "gpuhook-nvidia-compat"

// isOurs reports whether a file is one of gpuhook's programs, under whatever name.
func (v *visit) isOurs(file string) bool {
	info, _ := os.Stat(file)
	resolved, _ := filepath.EvalSymlinks(file)
	return slices.ContainsFunc(append(programs[:], "gpuhook"), func(name string) bool {
		own, _ := v.host.Program(name)
		ownInfo, _ := os.Stat(own)
		return filepath.Base(resolved) == name || os.SameFile(info, ownInfo)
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
