package hook

import (
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/hook/internal/rootfs"
)

// stat treats a path that cannot be followed, such as a loop, as missing from a place that is not ours.
func (p *planner) stat(file string) rootfs.Info {
	info, _ := p.root.Stat(file)
	return info
}

func (p *planner) exists(file string) bool { return p.stat(file).Exists }

// absolute resolves a path against the process's working folder.
func (p *planner) absolute(file string) string {
	// What is too long to open stays so, and is not worth many copies.
	cut := func(s string) string { return s[:min(len(s), unix.PathMax)] }
	if path.IsAbs(file) {
		return path.Clean(cut(file))
	}
	return path.Join("/", cut(p.bundle.Config.Process.Cwd), cut(file))
}

// searchPath returns the folders in a variable such as PATH. An empty entry is the working folder.
func (p *planner) searchPath(key string) []string {
	var dirs []string
	value := p.bundle.Getenv(key)
	if key == "LD_LIBRARY_PATH" && !p.image.musl {
		value = strings.ReplaceAll(value, ";", ":") // glibc takes both.
	}
	for dir := range strings.SplitSeq(value, ":") {
		if value == "" || len(dirs) == maxSearchDirs {
			break
		}
		dirs = append(dirs, p.absolute(dir))
	}
	return dirs
}

func (p *planner) sameFile(a, b string) bool {
	return a == b || p.stat(a).Same(p.stat(b))
}

// realPath follows the image's links and the planned ones, also those to nothing, so
// that two names of one file compare equal. A path that has no end is returned as it is.
func (p *planner) realPath(file string) string {
	done, rest := "/", file
	for steps := 0; rest != ""; steps++ {
		if steps == 256 || len(rest) >= unix.PathMax {
			return file
		}
		var name string
		name, rest, _ = strings.Cut(strings.TrimLeft(rest, "/"), "/")
		next := path.Join(done, name)
		target := p.root.Readlink(next)
		if i := slices.IndexFunc(p.Links, func(l Link) bool { return l.Path == next }); i >= 0 {
			target = p.Links[i].Target
		} else if target != "" && p.stat(next).Assumed {
			target = ""
		}
		switch {
		case target == "":
			done = next
		case path.IsAbs(target):
			done, rest = "/", target+"/"+rest
		default:
			rest = target + "/" + rest
		}
	}
	return done
}

func (p *planner) readOnlyRoot() bool { return p.root.ReadOnly || p.bundle.Config.Root.Readonly }

// writable reports whether the process will be able to create files in the directory that info describes.
func (p *planner) writable(info rootfs.Info) bool {
	if info.ReadOnly || info.Place == rootfs.Image && p.readOnlyRoot() {
		return false
	}
	return info.Assumed || p.permits(info, unix.W_OK|unix.X_OK)
}

// access is a question to permits.
type access struct {
	dir  string
	mode uint32
}

// permits asks the kernel whether the process may use a directory as mode says.
// In a dry run, and before Linux 5.8, it goes by the directory's permission bits.
func (p *planner) permits(info rootfs.Info, mode uint32) bool {
	process := p.bundle.Config.Process
	overrides := overridesModes(process) && p.ids.maps(info.UID, info.GID)
	// We cannot hold a capability in another user namespace, so the kernel would answer as if the process had none.
	if overrides && p.ids.mapped() {
		return true
	}
	question := access{info.Path, mode}
	if allowed, asked := p.permitted[question]; asked {
		return allowed
	}
	allowed, known := p.root.UserAccess(info.Path, mode)
	if known {
		p.permitted[question] = allowed
		return allowed
	}
	uid, _ := p.ids.uids.outer(process.User.UID)
	inGroup := slices.ContainsFunc(append([]uint32{process.User.GID}, process.User.AdditionalGids...), func(group uint32) bool {
		gid, _ := p.ids.gids.outer(group)
		return gid == info.GID
	})
	switch {
	case overrides:
		return true
	case uid == info.UID:
		return info.Mode>>6&mode == mode
	case inGroup:
		return info.Mode>>3&mode == mode
	default:
		return info.Mode&mode == mode
	}
}
