// Package explain says what a container will get, or has got, and why. The
// planner decides all of that; this package finds the container and words the answer.
// It reads bundles, the runtimes' states and /proc, asks the engines' daemons, and changes nothing.
package explain

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/moby/sys/user"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/gpuhook/gpuhook/hook"
	"github.com/gpuhook/gpuhook/internal/cmdline"
	"github.com/gpuhook/gpuhook/spec"
)

// EntryPoint is the way in which a start reaches gpuhook.
type EntryPoint string

// The entry points. CDI and hooks.d count as the hook, since they set no variable.
const (
	Shim EntryPoint = "shim"
	Hook EntryPoint = "hook"
)

// Bundle explains the next start of a bundle. If via is empty, a bundle that
// has the hook and none of the shim's edits is taken to start without the shim.
func Bundle(dir string, via EntryPoint) (*Result, error) {
	b, err := spec.ReadBundle(dir)
	if err != nil {
		return nil, err
	}
	options, hooked := hookOptions(b)
	if via != Hook {
		edited, err := b.Revert()
		if err != nil {
			return nil, err
		}
		if via == "" && hooked && !edited {
			via = Hook
		}
	}
	return diagnose(options, b, Subject{Kind: "bundle", Path: b.Dir, EntryPoint: cmp.Or(via, Shim)})
}

func diagnose(options hook.Options, b *spec.Bundle, subject Subject) (*Result, error) {
	d, err := hook.Load(options).Diagnose(b, subject.EntryPoint == Shim)
	refusal, refused := errors.AsType[*hook.Refusal](err)
	if err != nil && !refused {
		return nil, err
	}
	return newResult(subject, d, refusal), nil
}

// hookOptions reports whether a bundle registers our hook, and with which settings.
func hookOptions(b *spec.Bundle) (options hook.Options, hooked bool) {
	hooks := b.Config.Hooks
	for _, h := range slices.Concat(hooks.Prestart, hooks.CreateRuntime, hooks.CreateContainer) { //nolint:staticcheck // Docker uses Prestart.
		if name := path.Base(h.Path); name != spec.HookName && name != "nvidia-container-runtime-hook" {
			continue
		}
		hooked = true
		options.ConfigFile = cmp.Or(options.ConfigFile, cmdline.Value(h.Args, "--settings", "-settings"))
		options.ToolkitConfigFile = cmp.Or(options.ToolkitConfigFile, cmdline.Value(h.Args, "--config", "-config"))
	}
	return options, hooked
}

// Image describes a container that has no bundle yet.
type Image struct {
	Rootfs string
	Env    []string
	// User is NAME or UID, with an optional :GROUP or :GID.
	User     string
	ReadOnly bool
	ShmSize  int64
}

// Rootfs explains a start with the mounts and capabilities that Docker gives by default.
func Rootfs(image Image, via EntryPoint) (*Result, error) {
	root, err := filepath.Abs(image.Rootfs)
	if err != nil {
		return nil, err
	}
	if _, err := os.Stat(root + "/."); err != nil {
		return nil, fmt.Errorf("open rootfs %s: %w", root, errors.Unwrap(err))
	}
	if isBundle(root) {
		return nil, fmt.Errorf("open rootfs %s: it is an OCI bundle; use --bundle", root)
	}
	who, err := resolveUser(root, image.User)
	if err != nil {
		return nil, err
	}
	rights := []string{"CAP_DAC_OVERRIDE"}
	b, err := spec.NewBundle(&specs.Spec{
		Root: &specs.Root{Path: root, Readonly: image.ReadOnly},
		Process: &specs.Process{
			User: who, Cwd: "/",
			Env:          append([]string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}, image.Env...),
			Capabilities: &specs.LinuxCapabilities{Bounding: rights, Effective: rights},
		},
		Mounts: []specs.Mount{
			{Destination: "/proc", Type: "proc"},
			{Destination: "/sys", Type: "sysfs"},
			{Destination: "/dev", Type: "tmpfs"},
			{Destination: "/dev/shm", Type: "tmpfs", Options: []string{"noexec", "size=" + strconv.FormatInt(image.ShmSize, 10)}},
		},
		Linux: &specs.Linux{Namespaces: []specs.LinuxNamespace{{Type: specs.MountNamespace}}},
	})
	if err != nil {
		return nil, err
	}
	return diagnose(hook.Options{}, b, Subject{Kind: "rootfs", Path: root, EntryPoint: cmp.Or(via, Shim)})
}

// isBundle tells a bundle from an image that merely has a /config.json. It
// follows no link, as the directory may be an untrusted image.
func isBundle(dir string) bool {
	config, err1 := os.Lstat(dir + "/config.json")
	root, err2 := os.Lstat(dir + "/rootfs")
	_, err3 := os.Lstat(dir + "/etc")
	return err1 == nil && config.Mode().IsRegular() && err2 == nil && root.IsDir() && err3 != nil
}

// resolveUser reads --user as engines do, against the image's own accounts.
func resolveUser(root, name string) (specs.User, error) {
	if name == "" {
		return specs.User{}, nil
	}
	passwd, err1 := hook.ReadImageFile(root, "/etc/passwd")
	group, err2 := hook.ReadImageFile(root, "/etc/group")
	for _, err := range []error{err1, err2} {
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return specs.User{}, fmt.Errorf("find user %q in the image: %w", name, err)
		}
	}
	found, err := user.GetExecUser(name, nil, bytes.NewReader(passwd), bytes.NewReader(group))
	if err != nil {
		return specs.User{}, fmt.Errorf("find user %q in the image: %w; give numbers, as in --user 1000:1000", name, err)
	}
	who := specs.User{UID: uint32(found.Uid), GID: uint32(found.Gid)}
	for _, gid := range found.Sgids {
		who.AdditionalGids = append(who.AdditionalGids, uint32(gid))
	}
	return who, nil
}

// Container explains a running container, by its name, its id or the start of that.
func Container(ctx context.Context, name string) (*Result, error) {
	pid, err := findContainer(ctx, name)
	if err != nil {
		return nil, err
	}
	return Process(pid)
}

// Process explains the running container that a process is in.
func Process(pid int) (*Result, error) {
	c, err := containerOf(pid)
	if err != nil {
		return nil, err
	}
	var options hook.Options
	var b *spec.Bundle
	unread := errors.New("no state of runc or crun names this container")
	if c.bundle != "" {
		if b, unread = spec.ReadBundle(c.bundle); unread == nil {
			options, _ = hookOptions(b)
			// The shim's own grant would hide where the request came from.
			_, unread = b.Revert()
		}
	}
	d, err := hook.Load(options).Inspect(pid, b)
	if err != nil {
		return nil, err
	}
	if unread != nil {
		d.Hints = append(d.Hints, hook.Note{Code: "unseen", Message: fmt.Sprintf("the request is read from the process's variables, not from its bundle: %v", unread)})
	}
	return newResult(Subject{Kind: "container", Path: c.bundle, ID: c.id, PID: pid}, d, nil), nil
}
